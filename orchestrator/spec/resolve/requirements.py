"""Pinned requirements, with the files that `-r` names read in."""

from pathlib import Path

from pydantic_core import PydanticCustomError

from orchestrator.errors import SpecProblem
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.fields import pinned


def read_requirements(document: Document, path: KeyPath, items: list[str]) -> list[str]:
    pins = []
    for place, item in document.items(path, items):
        if item.startswith("-r "):
            pins += _read_file(document, place, document.resolve(item.removeprefix("-r ").strip()))
        else:
            pins.append(item)
    return pins


def _read_file(document: Document, place: KeyPath, file: Path) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError):
        document.report(place, f"cannot read {file} as UTF-8 text", "check the path, which is relative to this file")
        return []
    pins = []
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if not text:
            continue
        try:
            pins.append(pinned(text))
        except PydanticCustomError as error:
            document.problems.append(SpecProblem(str(file), number, "", error.message(), "write name==version"))
    return pins
