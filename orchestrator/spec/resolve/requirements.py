"""Requirements, with the files that `-r` names read in."""

from collections.abc import Callable
from pathlib import Path

from pydantic_core import PydanticCustomError

from orchestrator.errors import SpecProblem
from orchestrator.spec.document import Document, KeyPath

Check = Callable[[str], str]  # raises for a line that will not do


def read_requirements(document: Document, path: KeyPath, items: list[str], check: Check) -> list[str]:
    found = []
    for place, item in document.items(path, items):
        if item.startswith("-r "):
            found += _read_file(document, place, document.resolve(item.removeprefix("-r ").strip()), check)
        else:
            found.append(item)
    return found


def _read_file(document: Document, place: KeyPath, file: Path, check: Check) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError):
        document.report(place, f"cannot read {file} as UTF-8 text", "check the path, which is relative to this file")
        return []
    found = []
    for number, line in enumerate(lines, 1):
        text = " ".join(line.partition("#")[0].split())
        if text.startswith(("-r ", "--requirement")):
            fix = "list that file under `requirements` too"
            document.problems.append(SpecProblem(str(file), number, "", "one such file cannot name another", fix))
        elif text:
            try:
                found.append(check(text))
            except PydanticCustomError as error:
                document.problems.append(
                    SpecProblem(str(file), number, "", error.message(), (error.context or {})["fix"])
                )
    return found
