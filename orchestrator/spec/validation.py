"""Check a document against a schema and keep what is valid, so that later checks can report their mistakes too."""

import copy
import difflib
import functools
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.errors import SpecError
from orchestrator.spec.document import Document, KeyPath, nearest, suggest
from orchestrator.spec.schema_keys import keys_at, places_of_key

S = TypeVar("S", bound=BaseModel)

# It takes the place of a dropped value, so that the later items of a list keep the indexes that they have in the file.
_HOLE = object()
_MAX_HOMES = 3
# By the first word of pydantic's type of error.
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "a single value",
    "list": "a list, as in [a, b]",
    "dict": "a mapping of `key: value` pairs",
    "model": "a mapping of `key: value` pairs",
}


def validate(document: Document, schema: type[S], stand_ins: Mapping[str, object] | None = None) -> S:
    """Report each mistake and drop its value. `stand_ins` replace required top-level keys that are lost that way."""
    root = copy.deepcopy(document.root)
    result = _try_schema(schema, root)
    while isinstance(result, list) and _repair_keys(document, schema, root, result):
        result = _try_schema(schema, root)
    if isinstance(result, list):
        for error in result:
            document.report(_path(error), *_explain(error))
    # Dropping a value can make the mapping around it invalid. That is dropped too, but it is no further mistake.
    while isinstance(result, list):
        _drop_invalid(document, root, result)
        _restore_required(document, schema, root, stand_ins or {})
        result = _try_schema(schema, root)
    return result


def _try_schema(schema: type[S], root: dict[str, object]) -> S | list[ErrorDetails]:
    try:
        return schema.model_validate(_without_holes(root))
    except ValidationError as failure:
        return failure.errors(include_url=False)


def _drop_invalid(document: Document, root: dict[str, object], errors: list[ErrorDetails]) -> None:
    invalid = {_path(error)[:-1] if _lacks_required(error) else _path(error) for error in errors}
    # All are located before any is dropped, since a new hole would shift the indexes in the other errors.
    for path, holder in [_locate(root, path) for path in invalid]:
        last = path[-1]
        if isinstance(holder, dict):
            holder[last] = _HOLE
        else:
            assert isinstance(holder, list) and isinstance(last, int)
            holder[last] = _HOLE
        document.dropped.add(path)


def _restore_required(
    document: Document, schema: type[BaseModel], root: dict[str, object], stand_ins: Mapping[str, object]
) -> None:
    for key, field in schema.model_fields.items():
        if field.is_required() and root.get(key, _HOLE) is _HOLE:
            if key not in stand_ins:
                raise SpecError(document.problems)
            root[key] = copy.deepcopy(stand_ins[key])


def _path(error: ErrorDetails) -> KeyPath:
    return tuple(part for part in error["loc"] if part != "[key]")


def _lacks_required(error: ErrorDetails) -> bool:
    return error["type"] == "missing" and len(error["loc"]) > 1


def _repair_keys(document: Document, schema: type[BaseModel], root: object, errors: list[ErrorDetails]) -> bool:
    """Report unknown keys, and read each as the key that was meant, so one slip is one mistake."""
    unknown = [_path(error) for error in errors if error["type"] == "extra_forbidden"]
    for path in unknown:
        key = str(path[-1])
        keys = keys_at(schema, path[:-1])
        mapping = functools.reduce(_item, path[:-1], root)
        assert isinstance(mapping, dict)
        value = mapping.pop(key)
        near = nearest(key, keys)
        if value is None and key.isdigit():
            fix = "inside { }, a comma ends the value: quote it, as in layers: '64,32,10'"
        elif value is None and ":" in key:
            fix = "put a space after the colon"
        elif not _is_typo_of(key, near) and (homes := places_of_key(schema, key)):
            fix = f"move it to {' or '.join(homes[:_MAX_HOMES])}"
            near = None
        else:
            fix = suggest(key, keys, "remove it")
        document.report(path, f"unknown key '{key}'", fix)
        if near and near not in mapping and len(document.problems) <= SpecError.SHOWN:
            mapping[near] = value
            document.rename(path, near)
    return bool(unknown)


def _is_typo_of(key: str, near: str | None) -> bool:
    """`router` is a slip for `routers`, although it is a key elsewhere. `local_epochs` is none for `epochs`."""
    return near is not None and difflib.SequenceMatcher(a=key, b=near).ratio() >= 0.8


def _explain(error: ErrorDetails) -> tuple[str, str]:
    """The cause and the fix."""
    kind = error["type"]
    value = error["input"]
    if kind == "mistake":
        return error["ctx"]["cause"], error["ctx"]["fix"]
    if kind == "missing":
        return "this required key is missing", f"add `{error['loc'][-1]}`"
    if kind == "too_short":
        return "it is empty", "add at least one item"
    found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value), f"'{str(value)[:60]}'")
    if expected := _EXPECTED.get(kind.split("_")[0]):
        return f"expected {expected}, found {found}", f"write {expected}"
    return f"{found} is out of range", error["msg"].replace("Input should be", "make it")


def _item(holder: object, part: str | int) -> object:
    if isinstance(holder, dict):
        return holder[part]
    assert isinstance(holder, list) and isinstance(part, int)
    return holder[part]


def _locate(root: object, path: KeyPath) -> tuple[KeyPath, object]:
    """Follow an error's path as far as the file spells it out. Returns that place, and the mapping or list around it.

    pydantic sees lists without their holes, so its indexes are turned back into the file's.
    """
    holder = root
    found = path[:1]
    for part in path[1:]:
        child = _item(holder, found[-1])
        if isinstance(child, list) and isinstance(part, int):
            kept_indexes = [index for index, item in enumerate(child) if item is not _HOLE]
            part = kept_indexes[part]
        elif not isinstance(child, dict) or part not in child:
            break
        holder = child
        found = (*found, part)
    return found, holder


def _without_holes(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_holes(item) for key, item in value.items() if item is not _HOLE}
    if isinstance(value, list):
        return [_without_holes(item) for item in value if item is not _HOLE]
    return value
