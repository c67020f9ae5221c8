"""Put the values of `--set` into a spec's document, before it is checked."""

import re
import textwrap
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator

from orchestrator.errors import SET_OPTION, SpecError, SpecProblem
from orchestrator.spec.document import Document, KeyPath, Override, suggest
from orchestrator.spec.plain_values import with_numbers
from orchestrator.spec.redaction import HIDDEN
from orchestrator.spec.schema.cluster import Spec
from orchestrator.spec.settings import Setting
from orchestrator.spec.yaml_writer import write_yaml

Holder = dict[str, Any] | list[Any]  # of the user's own values


class _BadSetting(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


def apply_settings(document: Document, settings: Sequence[Setting]) -> None:
    """In order, so a later one wins. The document's text becomes that of the spec as it now is."""
    if not settings:
        return
    problems = []
    for number, setting in enumerate(settings, 1):
        try:
            _apply(document, setting, number)
        except _BadSetting as mistake:
            problems.append(SpecProblem(SET_OPTION, number, setting.key, mistake.cause, mistake.fix))
    if problems:
        raise SpecError(problems)
    document.text = b"# The spec as --set changed it.\n" + write_yaml(document.root)


def report_overlaid_settings(document: Document, overlay: Document) -> None:
    """The devices file lies over the spec, so such a setting would do nothing."""
    for override in document.overrides:
        if overlay.has(override.path) and override.path != ("devices",):
            document.report(override.path, f"{overlay.label} gives this too, and that one counts", "change it there")


def plain_value(setting: Setting) -> object:
    try:
        return with_numbers(_read_value(setting.yaml))
    except _BadSetting as mistake:
        raise SpecError([SpecProblem(SET_OPTION, 1, setting.key, mistake.cause, mistake.fix)]) from None


def recorded_value(setting: Setting) -> object:
    """As a run's record has it."""
    return HIDDEN if setting.is_secret else plain_value(setting)


def _apply(document: Document, setting: Setting, number: int) -> None:
    value = _read_value(setting.yaml)
    words = re.sub(r"\[(\d+)\]", r".\1", setting.key).split(".")  # error messages write an index as [0]
    if "" in words:
        raise _BadSetting("a part of the key is empty", "put one dot between its parts")
    holder: Holder = document.root
    path: KeyPath = ()
    first_new: KeyPath | None = None
    while True:
        step, words = _next_step(holder, words, path)
        path = (*path, step)
        child = _child(holder, step)
        if not words:
            break
        if child is None:
            first_new = first_new or path
        inner = {} if child is None else _in_long_form(child, path)
        _put(holder, step, inner)
        holder = inner
    if value is None and child is not None and isinstance(holder, dict):
        del holder[str(step)]
    else:
        _put(holder, step, value)
    document.overrides.append(Override(number, setting.key, path, first_new or path, recorded_value(setting)))


def _read_value(text: str) -> object:
    wrapped = "value:\n" + textwrap.indent(text, "  ")
    try:
        document = Document(Path(SET_OPTION), wrapped.encode(errors="surrogateescape"))
        problems = document.problems
    except SpecError as error:
        problems = error.problems
    if problems:
        raise _BadSetting(problems[0].cause, "mend the value, or put YAML's quotes around it if it is text")
    return document.root["value"]


def _next_step(holder: Holder, words: list[str], path: KeyPath) -> tuple[str | int, list[str]]:
    """The key or index that the first words name, and the words that are left."""
    steps: dict[str, str | int] = {}
    if isinstance(holder, dict):
        steps = {key: key for key in holder}
    else:
        steps = {item["name"]: index for index, item in enumerate(holder) if _has_name(item)}
        steps |= {str(index): index for index in range(len(holder)) if str(index) not in steps}
    for length in range(len(words), 0, -1):  # a name may have dots of its own
        if (name := ".".join(words[:length])) in steps:
            return steps[name], words[length:]
    if isinstance(holder, list):
        raise _BadSetting(f"{_dotted(path)} has no item '{words[0]}'", suggest(words[0], steps, "set the whole list"))
    return words[0], words[1:]


def _has_name(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str)


def _child(holder: Holder, step: str | int) -> object:
    return holder.get(str(step)) if isinstance(holder, dict) else holder[int(step)]


def _put(holder: Holder, step: str | int, value: object) -> None:
    if isinstance(holder, dict):
        holder[str(step)] = value
    else:
        holder[int(step)] = value


def _in_long_form(value: object, path: KeyPath) -> Holder:
    """`optimizer: adam` is short for `optimizer: {type: adam}`, and a list of one needs no brackets."""
    if isinstance(value, str):
        for read in _short_form_readers(path):
            try:
                value = read(value)
            except ValueError:
                break
    if not isinstance(value, dict | list):
        raise _BadSetting(f"{_dotted(path)} is a single value, with no keys under it", f"set {_dotted(path)} itself")
    return value


def _short_form_readers(path: KeyPath) -> list[Callable[..., object]]:
    """The functions by which the schema reads the value at `path`."""
    kind: object = Spec
    marks: list[object] = []
    for step in path:
        if isinstance(kind, type) and issubclass(kind, BaseModel) and step in kind.model_fields:
            field = kind.model_fields[str(step)]
            kind, marks = field.annotation, list(field.metadata)
        elif typing.get_origin(kind) in (dict, list):
            kind, marks = typing.get_args(kind)[-1], []
        else:
            return []
        while typing.get_args(kind) and typing.get_origin(kind) not in (dict, list):  # optional or annotated
            kind, *more = typing.get_args(kind)
            marks += more
    return [mark.func for mark in marks if isinstance(mark, BeforeValidator)]


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
