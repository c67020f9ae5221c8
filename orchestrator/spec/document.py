"""A YAML file as plain values, with the line of every key and the mistakes found in it so far.

Scalars stay text and the schema converts them, so `no`, `010`, `3.10` and `1e-3` mean what they look like.
"""

import copy
import difflib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import yaml

from orchestrator.errors import SET_OPTION, SpecError, SpecProblem, UsageError

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

MAX_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_VALUES = 500_000
_JSON_PAIR = rb"(?i)(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
_NULLS = {"", "~", "null", "Null", "NULL"}


class Unquoted(str):
    """A scalar that could also be a number or a truth value, where no schema says which."""


@dataclass(frozen=True)
class Override:
    """A value that came from `--set`. A mistake in it is placed at that option, and not in the file."""

    number: int  # of the option, from 1
    key: str  # as the user wrote it
    path: KeyPath
    first_new: KeyPath  # the part of `path` from which on nothing is the file's
    recorded: object  # the value as a run's record has it


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str) -> str:
    choices = list(choices)
    if near := nearest(word, choices):
        return f"did you mean '{near}'?"
    listed = ", ".join(choices[:16]) + (", ..." if len(choices) > 16 else "")
    return f"use one of {listed}" if choices else otherwise


class Document:
    def __init__(self, path: Path, text: bytes | None = None) -> None:
        """With a `text`, no file is read, and `path` only says where relative paths start."""
        self.path = path
        self.label = _label(path) if text is None else "the spec"
        self.overrides: list[Override] = []
        self.problems: list[SpecProblem] = []
        self.notes: list[str] = []  # what was accepted, but is worth knowing
        self.dropped: set[KeyPath] = set()  # values set aside as invalid, about which nothing more is said
        self._lines: dict[KeyPath, int] = {}
        self._origins: dict[KeyPath, tuple[Document, KeyPath]] = {}
        self._anchors: dict[str, object] = {}
        self._values = 0
        self.text = self._read() if text is None else text
        self.root = self._parse()

    def translated(self, root: dict[str, object], origins: Mapping[KeyPath, tuple["Document", KeyPath]]) -> "Document":
        """Values made from other files. A mistake in them is placed at the key that the value came from."""
        made = copy.copy(self)
        made.root = root
        made.problems = []
        made.notes = []
        made.dropped = set()
        made.overrides = []
        made._lines = {}
        made._origins = dict(origins)
        return made

    def has(self, path: KeyPath) -> bool:
        return path in self._lines or any(each.path == path for each in self.overrides)

    def note(self, path: KeyPath, text: str) -> None:
        place = self._problem(self.line(path), path, text, "").place
        self.notes.append(f"{place}: {text}")

    def line(self, path: KeyPath) -> int:
        if origin := self._origin(path):
            return origin[0].line(origin[1])
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def report(self, path: KeyPath, cause: str, fix: str) -> None:
        if not any(path[:length] in self.dropped for length in range(1, len(path) + 1)):
            self.problems.append(self._problem(self.line(path), path, cause, fix))

    def items(self, path: KeyPath, kept: list[T]) -> Iterator[tuple[KeyPath, T]]:
        """Pair what is left of the list at `path` with each item's place in the file."""
        places = ((*path, index) for index in itertools.count())
        return zip((place for place in places if place not in self.dropped), kept, strict=False)

    def damaged(self, *path: str | int) -> bool:
        return any(dropped[: len(path)] == path for dropped in self.dropped)

    def rename(self, path: KeyPath, key: str) -> None:
        """Let the lines under a misspelt key be found under the right one."""
        for old in [old for old in self._lines if old[: len(path)] == path]:
            self._lines[(*path[:-1], key, *old[len(path) :])] = self._lines[old]
        for index, override in enumerate(self.overrides):
            self.overrides[index] = replace(
                override, path=_renamed(override.path, path, key), first_new=_renamed(override.first_new, path, key)
            )

    def resolve(self, relative: str) -> Path:
        return self.path.parent / os.path.expanduser(relative)

    def _origin(self, path: KeyPath) -> tuple["Document", KeyPath] | None:
        prefixes = (path[:length] for length in range(len(path), -1, -1))
        return next((self._origins[each] for each in prefixes if each in self._origins), None)

    def _problem(self, line: int, path: KeyPath, cause: str, fix: str) -> SpecProblem:
        if origin := self._origin(path):
            return origin[0]._problem(line, origin[1], cause, fix)
        for override in reversed(self.overrides):
            is_on_the_way = _starts_with(override.path, path) and _starts_with(path, override.first_new)
            if is_on_the_way or _starts_with(path, override.path):
                return SpecProblem(
                    SET_OPTION, override.number, override.key + _key(path[len(override.path) :]), cause, fix
                )
        # A mistake between two keys of one section may come from either.
        section = path[:-1] if len(path) > 2 else path
        if near := [each.key for each in self.overrides if section and _starts_with(each.path, section)]:
            cause += f" (with {SET_OPTION} {', '.join(near)})"
        return SpecProblem(self.label, line, _key(path).removeprefix("."), cause, fix)

    def _refusal(self, line: int, cause: str, fix: str) -> SpecError:
        return SpecError([*self.problems, self._problem(line, (), cause, fix)])

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(
                f"cannot read {self.label}: {error.strerror}. Check the path, or start a project with `deploy init`."
            ) from None
        if len(text) > MAX_BYTES:
            raise self._refusal(1, f"the file is larger than {MAX_BYTES >> 20} MiB", "use `count` for similar devices")
        return text

    def _parse(self) -> dict[str, object]:
        roots = []
        # JSON writes a rare character as two escapes, which YAML has no reading for.
        text = re.sub(_JSON_PAIR, _joined, self.text) if self.path.suffix.lower() == ".json" else self.text
        events = yaml.parse(text, Loader=yaml.CSafeLoader)
        try:
            for event in events:
                if isinstance(event, yaml.NodeEvent):
                    roots.append((_line(event), self._value(event, events, ())))
        except yaml.reader.ReaderError as error:
            line = self.text.count(b"\n", 0, error.position) + 1
            raise self._refusal(line, f"this is not UTF-8 text: {error.reason}", "save the file as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        roots = [(line, root) for line, root in roots if root is not None]
        if len(roots) > 1:
            raise self._refusal(roots[1][0], "a second YAML document starts here", "remove the `---` above it")
        if not roots or not isinstance(roots[0][1], dict):
            raise self._refusal(1, "the file holds no `key: value` lines", "see `deploy init` for a working example")
        return roots[0][1]

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> SpecError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if b"\t" in b"".join(self.text.split(b"\n")[line - 1 : line]):
            return self._refusal(line, "YAML does not allow tabs for indentation", "indent with spaces")
        opened = error.context_mark.line + 1 if error.context_mark else line
        since = f" from line {opened} to here" if opened != line else " on this line"
        return self._refusal(line, f"invalid YAML: {error.problem}", f"check indentation, brackets and quotes{since}")

    def _count(self, line: int, path: KeyPath) -> None:
        self._values += 1
        if len(path) > MAX_DEPTH:
            raise self._refusal(line, f"values nest deeper than {MAX_DEPTH} levels", "remove the extra levels")
        if self._values > MAX_VALUES:
            raise self._refusal(line, f"the file expands to over {MAX_VALUES:,} values", "use fewer aliases")

    def _value(self, event: yaml.Event, events: Iterator[yaml.Event], path: KeyPath) -> object:
        line = _line(event)
        self._count(line, path)
        self._lines.setdefault(path, line)
        value: object
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(line, f"*{event.anchor} is not defined above", "define it, or quote the value")
            return self._copy(self._anchors[str(event.anchor)], line, path)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(events, path)
        else:
            value = self._mapping(events, path)
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _list(self, events: Iterator[yaml.Event], path: KeyPath) -> list[object]:
        items: list[object] = []
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            items.append(self._value(item, events, (*path, len(items))))
        return items

    def _mapping(self, events: Iterator[yaml.Event], path: KeyPath) -> dict[str, object]:
        mapping: dict[str, object] = {}
        while not isinstance(key := next(events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._refusal(_line(key), "a key must be plain text", "quote values that start with {{")
            here = (*path, key.value)
            first = self._lines.setdefault(here, _line(key))
            value = self._value(next(events), events, here)
            if key.value in mapping:
                cause = f"'{key.value}' is already given on line {first}"
                self.problems.append(self._problem(_line(key), here, cause, "remove or rename one of the two"))
            mapping.setdefault(key.value, value)
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise self._refusal(self.line((*path, "<<")), "<< merges only mappings", "give it an alias of one")
            mapping |= {name: value for name, value in base.items() if name not in mapping}
        return mapping

    def _copy(self, value: object, line: int, path: KeyPath) -> object:
        self._count(line, path)
        if isinstance(value, dict):
            return {key: self._copy(item, line, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, line, (*path, index)) for index, item in enumerate(value)]
        return value


def _label(path: Path) -> str:
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)


def _key(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)


def _starts_with(path: KeyPath, start: KeyPath) -> bool:
    return path[: len(start)] == start


def _renamed(path: KeyPath, misspelt: KeyPath, key: str) -> KeyPath:
    return (*misspelt[:-1], key, *path[len(misspelt) :]) if _starts_with(path, misspelt) else path


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style:  # it is in quotes, or a block
        return event.value
    return None if event.value in _NULLS else Unquoted(event.value)


def _joined(pair: re.Match[bytes]) -> bytes:
    return str(json.loads(b'"' + pair[0] + b'"')).encode()


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
