"""A spec's values as a record has them: numbers and truth values as such, and no longer as text."""

import functools
import json
import re

from pydantic import TypeAdapter

from orchestrator.spec.schema.fields import Arguments


def with_numbers(value: object) -> object:
    """A document's scalars are all text."""
    return _reader().validate_python({"value": value})["value"]


def identity(value: object) -> str:
    """The same text for values that mean the same, such as 1 and 1.0, or mappings in another order."""
    return json.dumps(_with_whole_numbers(value), sort_keys=True)


def value_text(value: object) -> str:
    """Much as one would write it after `--set KEY=`."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else _in_brackets(value)


@functools.cache
def _reader() -> TypeAdapter[dict[str, object]]:
    return TypeAdapter(Arguments)


def _in_brackets(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_in_brackets(key)}: {_in_brackets(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_in_brackets, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"\w[\w./-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)


def _with_whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
