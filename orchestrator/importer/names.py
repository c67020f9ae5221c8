"""Names in a spec become file names and arguments, so a spec allows fewer than stock does."""

import re
import unicodedata

from orchestrator.spec.document import Document, KeyPath


def as_name(text: str) -> str:
    composed = unicodedata.normalize("NFC", text.strip())
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", composed).lstrip("_.-")
    return name[:63] or "x"


def as_name_with_note(text: str, file: Document, origin: KeyPath) -> str:
    """The user is told if the name has to change."""
    name = as_name(text)
    if name != text.strip():
        file.note(origin, f"'{text}' cannot be a name in a spec, so it is {name}")
    return name


def claim_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, with a number if it is taken. `taken` holds names in lower case, and gains the result."""
    name = wanted
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{wanted[:56]}_{number}"
    taken.add(name.casefold())
    return name
