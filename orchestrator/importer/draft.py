"""A spec in the making, which knows where each of its values came from."""

import re
import unicodedata
from typing import Any

from orchestrator.spec.document import Document, KeyPath


class Draft:
    def __init__(self) -> None:
        self.root: dict[str, Any] = {}
        self.origins: dict[KeyPath, tuple[Document, KeyPath]] = {}

    def put(self, path: KeyPath, value: Any, file: Document, origin: KeyPath, **keys: str) -> None:
        """`keys` gives the file's name for each key of `value` that has one."""
        holder = self.root
        for part in path[:-1]:
            holder = holder.setdefault(str(part), {})
        if path[-1] in holder:
            line = file.line(self.origins[path][1])
            file.report(origin, f"the name '{path[-1]}' is also used on line {line}", "give each a name of its own")
            return
        holder[str(path[-1])] = value
        self.trace(path, file, origin, **keys)

    def trace(self, path: KeyPath, file: Document, origin: KeyPath, /, **keys: str) -> None:
        self.origins[path] = file, origin
        self.origins |= {(*path, key): (file, (*origin, name)) for key, name in keys.items()}


def as_name(text: str) -> str:
    """Names become file names and arguments, so a spec allows fewer than stock does."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", unicodedata.normalize("NFC", text.strip())).lstrip("_.-")[:63] or "x"


def noted_name(text: str, file: Document, origin: KeyPath) -> str:
    if (name := as_name(text)) != text.strip():
        file.note(origin, f"'{text}' cannot be a name in a spec, so it is {name}")
    return name


def unused(name: str, taken: set[str]) -> str:
    """`taken` is in lower case, and gains the result."""
    number, found = 1, name
    while found.casefold() in taken:
        number += 1
        found = f"{name[:56]}_{number}"
    taken.add(found.casefold())
    return found
