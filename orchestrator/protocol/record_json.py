"""The record's parts as `record.json` has them.

People and their programs read that file, so unlike `domain/codec.py` this writes the defaults out. It also passes
over keys that it does not know, since a later release may add some.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

Part = TypeVar("Part")
RecordJson = dict[str, Any]  # what users index freely, as `RunResult.record`


def part_to_json(part: object) -> RecordJson:
    assert dataclasses.is_dataclass(part)
    written = {}
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if not (field.metadata.get("sparse") and value in (None, {}, [])):
            written[field.name] = _write(value)
    return written


def part_from_json(kind: type[Part], value: object) -> Part:
    """Raises TypeError if `value` does not have the shape of `kind`."""
    if not isinstance(value, dict):
        raise TypeError(f"{kind.__name__} is not an object")
    hints = _hints(kind)
    return kind(**{name: _read(hints[name], item) for name, item in value.items() if name in hints})


def _write(value: object) -> object:
    if isinstance(value, dict):
        return {key: _write(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_write(item) for item in value]
    return part_to_json(value) if dataclasses.is_dataclass(value) else value


def _read(kind: object, value: object) -> object:
    if not isinstance(value, dict | list):
        return value
    container, inner = typing.get_origin(kind), typing.get_args(kind)
    if container in (types.UnionType, typing.Union):
        return _read(inner[0], value)  # the other is None
    if container is dict and isinstance(value, dict):
        return {key: _read(inner[1], item) for key, item in value.items()}
    if container is list and isinstance(value, list):
        return [_read(inner[0], item) for item in value]
    if container is tuple:
        return tuple(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return part_from_json(kind, value)
    if kind is object:
        return value
    raise TypeError(f"a {type(value).__name__} stands where {kind} belongs")


_hints: Callable[[type], dict[str, object]] = functools.cache(typing.get_type_hints)
