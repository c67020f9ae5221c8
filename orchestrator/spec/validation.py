"""Check a document against a schema and keep what is valid, so that later checks can report their mistakes too."""

import copy
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.errors import SpecError
from orchestrator.spec.document import Document, KeyPath, nearest, suggest

S = TypeVar("S", bound=BaseModel)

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


def validate(document: Document, schema: type[S], stand_ins: dict[str, Any] | None = None) -> S:
    """Report each mistake and drop its value. `stand_ins` replace required top-level keys that are lost that way."""
    root = copy.deepcopy(document.root)
    reporting = True
    while True:
        try:
            return schema.model_validate(_without_holes(root))
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        if reporting and _repair_keys(document, schema, root, errors):
            continue
        if reporting:
            for error in errors:
                document.report(_path(error), *_explain(error))
            reporting = False
        invalid = {_path(error)[:-1] if _lacks_required(error) else _path(error) for error in errors}
        for path, holder in [_locate(root, path) for path in invalid]:
            holder[path[-1]] = _HOLE
            document.dropped.add(path)
        for key, field in schema.model_fields.items():
            if field.is_required() and root.get(key, _HOLE) is _HOLE:
                if key not in (stand_ins or {}):
                    raise SpecError(document.problems)
                root[key] = copy.deepcopy((stand_ins or {})[key])


def _path(error: ErrorDetails) -> KeyPath:
    return tuple(part for part in error["loc"] if part != "[key]")


def _lacks_required(error: ErrorDetails) -> bool:
    return error["type"] == "missing" and len(error["loc"]) > 1


def _repair_keys(document: Document, schema: type[BaseModel], root: Any, errors: list[ErrorDetails]) -> bool:
    """Report unknown keys, and read each as the key that was meant, so one slip is one mistake."""
    unknown = [_path(error) for error in errors if error["type"] == "extra_forbidden"]
    for path in unknown:
        key, mapping, keys = str(path[-1]), _parent(root, path), _keys_at(schema, path[:-1])
        value = mapping.pop(key)
        if value is None and key.isdigit():
            fix = "inside { }, a comma ends the value: quote it, as in layers: '64,32,10'"
        elif value is None and ":" in key:
            fix = "put a space after the colon"
        else:
            fix = suggest(key, keys, "remove it")
        document.report(path, f"unknown key '{key}'", fix)
        near = nearest(key, keys)
        if near and near not in mapping and len(document.problems) <= SpecError.SHOWN:
            mapping[near] = value
            document.rename(path, near)
    return bool(unknown)


def _keys_at(annotation: Any, path: KeyPath) -> list[str]:
    if typing.get_origin(annotation) in (dict, list):
        return _keys_at(typing.get_args(annotation)[-1], path[1:])
    if arguments := typing.get_args(annotation):  # optional or annotated
        return _keys_at(arguments[0], path)
    return _keys_at(annotation.model_fields[path[0]].annotation, path[1:]) if path else list(annotation.model_fields)


def _explain(error: ErrorDetails) -> tuple[str, str]:
    kind, value = error["type"], error["input"]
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


_HOLE = object()


def _parent(root: Any, path: KeyPath) -> Any:
    for part in path[:-1]:
        root = root[part]
    return root


def _locate(root: Any, path: KeyPath) -> tuple[KeyPath, Any]:
    """The nearest value on `path` that the file spells out: its place, counting holes in lists, and its holder."""
    holder, found = root, path[:1]
    for part in path[1:]:
        child = holder[found[-1]]
        if isinstance(child, list) and isinstance(part, int):
            part = [index for index, item in enumerate(child) if item is not _HOLE][part]
        elif not isinstance(child, dict) or part not in child:
            break
        holder, found = child, (*found, part)
    return found, holder


def _without_holes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_holes(item) for key, item in value.items() if item is not _HOLE}
    if isinstance(value, list):
        return [_without_holes(item) for item in value if item is not _HOLE]
    return value
