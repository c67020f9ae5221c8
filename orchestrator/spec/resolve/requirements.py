"""Pinned requirements, with the files that `-r` names read in."""

from pydantic_core import PydanticCustomError

from orchestrator.errors import SpecProblem
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.fields import pinned


def read_requirements(document: Document, path: KeyPath, items: list[str]) -> list[str]:
    pins = []
    for place, item in document.items(path, items):
        if not item.startswith("-r "):
            pins.append(item)
            continue
        file = document.resolve(item[3:].strip())
        try:
            lines = file.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError):
            document.report(
                place, f"cannot read {file} as UTF-8 text", "check the path, which is relative to this file"
            )
            continue
        for number, line in enumerate(lines, 1):
            try:
                pins += [pinned(text)] if (text := line.partition("#")[0].strip()) else []
            except PydanticCustomError as error:
                document.problems.append(SpecProblem(str(file), number, "", error.message(), "write name==version"))
    return pins
