"""Which keys a schema has, and where."""

import functools
import typing
from collections.abc import Iterator

from pydantic import BaseModel

from orchestrator.spec.document import KeyPath


def keys_at(annotation: object, path: KeyPath) -> list[str]:
    """The keys that the schema allows in the mapping at `path`."""
    if typing.get_origin(annotation) in (dict, list):
        return keys_at(typing.get_args(annotation)[-1], path[1:])
    if arguments := typing.get_args(annotation):  # optional or annotated
        return keys_at(arguments[0], path)
    assert isinstance(annotation, type) and issubclass(annotation, BaseModel)
    if not path:
        return list(annotation.model_fields)
    return keys_at(annotation.model_fields[str(path[0])].annotation, path[1:])


def places_of_key(schema: type[BaseModel], key: str) -> list[str]:
    """The mappings that allow the key, in words such as `groups.NAME`. The least nested come first."""
    return [place or "the top level" for place, section in _all_sections(schema) if key in section.model_fields]


@functools.cache
def _all_sections(schema: type[BaseModel]) -> list[tuple[str, type[BaseModel]]]:
    sections = [(place.removeprefix("."), section) for place, section in _walk(schema, "", outer=())]
    return sorted(sections, key=lambda each: each[0].count(".") if each[0] else -1)


def _walk(annotation: object, place: str, outer: tuple[type, ...]) -> Iterator[tuple[str, type[BaseModel]]]:
    """A section is not entered again inside itself, since a trigger may hold triggers."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is dict:
        yield from _walk(arguments[-1], f"{place}.NAME", outer)
    elif typing.get_origin(annotation) is list:
        yield from _walk(arguments[-1], f"{place}[N]", outer)
    elif arguments:  # optional or annotated
        yield from _walk(arguments[0], place, outer)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in outer:
        yield place, annotation
        for key, field in annotation.model_fields.items():
            yield from _walk(field.annotation, f"{place}.{key}", (*outer, annotation))
