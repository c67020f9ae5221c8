"""Frozen dataclasses to JSON and back. Devices have only the standard library, so pydantic cannot do it."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def to_json(value: Any) -> Any:
    """A field that holds its default is left out."""
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: to_json(item) for field, item in pairs if item != field.default}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, tuple | list) else value


def from_json(kind: type[T], value: Any) -> T:
    return typing.cast(T, _build(kind, value))


def _build(kind: Any, value: Any, holder: Any = None) -> Any:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind = typing.get_args(kind)[0]  # the other is None
    if kind is Any or not isinstance(value, dict | list):
        return value
    container, inner = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(value, dict) and container is dict:
        return {key: _build(inner[1], item) for key, item in value.items()}
    if isinstance(value, dict):
        hints = _hints(kind)
        return kind(**{name: _build(hints[name], item, kind) for name, item in value.items()})
    if container is None:  # a named tuple of plain values
        return kind(*value)
    item_kind = holder if isinstance(inner[0], str) else inner[0]  # 3.10 leaves a quoted name
    return container(_build(item_kind, item) for item in value)


_hints = functools.cache(typing.get_type_hints)
