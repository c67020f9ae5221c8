"""Names of columns, which can be compared even where one of them must stay on its device."""

import re
import unicodedata
from collections.abc import Iterable

from orchestrator.storage import short_hash

_HIDDEN = re.compile(r"(#[0-9a-f]{16})\.[0-9a-f]{4}")


def name_key(name: str) -> str:
    """What two spellings of a name share: they may differ in case, spaces and underscores."""
    if match := _HIDDEN.fullmatch(name):
        return match[1]
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    return f"#{short_hash(words)}"


def hidden_name(name: str) -> str:
    """A hash that can be sent in the name's place: its key, and a little of its exact spelling. A blank stays blank."""
    if not name or is_hidden(name):
        return name
    return f"{name_key(name)}.{short_hash(name)[:4]}"


def is_hidden(name: str) -> bool:
    return _HIDDEN.fullmatch(name) is not None


class NameIndex:
    """Finds columns by name. Where several names share a key, the very same spelling decides."""

    def __init__(self, names: tuple[str, ...], among: Iterable[int]) -> None:
        self._names = names
        self._columns: dict[str, list[int]] = {}
        for column in among:
            self._columns.setdefault(name_key(names[column]), []).append(column)

    def find(self, name: str) -> list[int]:
        alike = self._columns.get(name_key(name), [])
        if len(alike) < 2:
            return alike
        return [column for column in alike if hidden_name(self._names[column]) == hidden_name(name)] or alike
