"""Dataclasses to JSON and back. Devices have only the standard library, so pydantic cannot do it.

Every message passes through here, so each type's fields are looked at only once.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
# What this module handles is known only from the annotations that it reads while it runs.
_Decoder = Callable[[Any], object]
_SCALARS = frozenset({str, int, float, bool, type(None)})


def to_json(value: object) -> object:
    """A field that holds its default is left out."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, tuple | list):
        return [item if type(item) in _SCALARS else to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in list(value.items())}
    return fields_to_json(value) if dataclasses.is_dataclass(value) else value


def fields_to_json(value: object) -> dict[str, object]:
    """The same, for a value that is known to be a dataclass."""
    kind: type = type(value)
    fields = {}
    for name, default in _defaults(kind):
        item = getattr(value, name)
        if item != default:
            fields[name] = item if type(item) in _SCALARS else to_json(item)
    return fields


def from_json(kind: type[T], value: object) -> T:
    decode = _decoder(typing.cast(type, kind))
    return typing.cast(T, value if decode is None or value is None else decode(value))


@functools.cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in dataclasses.fields(kind)]


@functools.cache
def _decoder(kind: Any, holder: type | None = None) -> _Decoder | None:
    """None if the JSON is the value already."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, str):  # Python 3.10 leaves the quoted name of a class that holds itself.
        return _decoder(holder)
    if origin in (types.UnionType, typing.Union):
        return _optional(_decoder(arguments[0], holder))
    if origin is dict:
        return _dict_of(arguments[0], _decoder(arguments[1], holder))
    if origin is tuple and arguments[-1] is not Ellipsis:
        return _tuple_of([_decoder(each, holder) for each in arguments])
    if origin in (tuple, list):
        decode = _decoder(arguments[0], holder)
        return None if origin is list and decode is None else _sequence_of(origin, decode)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return functools.partial(_dataclass, kind)
    if isinstance(kind, type) and issubclass(kind, tuple):  # a named tuple of plain values
        return lambda items: kind(*items)
    return None


def _optional(decode: _Decoder | None) -> _Decoder | None:
    if decode is None:
        return None
    return lambda value: None if value is None else decode(value)


def _dict_of(key_kind: type, decode: _Decoder | None) -> _Decoder:
    """JSON turns keys into text."""
    to_key = int if key_kind is int else str
    return lambda items: {to_key(key): decode(item) if decode else item for key, item in items.items()}


def _tuple_of(decoders: list[_Decoder | None]) -> _Decoder:
    if not any(decoders):
        return tuple
    return lambda items: tuple(decode(item) if decode else item for decode, item in zip(decoders, items, strict=True))


def _sequence_of(container: _Decoder, decode: _Decoder | None) -> _Decoder:
    if decode is None:
        return container
    return lambda items: container(map(decode, items))


def _dataclass(kind: type, fields: dict[str, object]) -> object:
    values = dict(fields)
    for name, decode in _field_decoders(kind):
        if values.get(name) is not None:
            values[name] = decode(values[name])
    return kind(**values)


@functools.cache
def _field_decoders(kind: type) -> list[tuple[str, _Decoder]]:
    decoders = ((name, _decoder(hint, kind)) for name, hint in typing.get_type_hints(kind).items())
    return [(name, decode) for name, decode in decoders if decode]
