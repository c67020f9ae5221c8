"""A namespace in which one name, such as `edge`, can stand for several."""

from dataclasses import dataclass

from orchestrator.spec.document import Document, KeyPath, suggest

_MAX_SUGGESTIONS = 200  # Finding near names is slow, and only the first mistakes are shown.


@dataclass(frozen=True)
class _Definition:
    kind: str
    members: list[str]  # the names that it stands for


class Namespace:
    """Mistakes are added to the document's."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._definitions: dict[str, _Definition] = {}
        # Where each name is defined, by the name in lower case. Names become file names, and a Mac's disk ignores case.
        self._origins: dict[str, str] = {}
        self._broken: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def reserve(self, name: str, kind: str, origin: str) -> None:
        self._definitions[name] = _Definition(kind, [name])
        self._origins[name.casefold()] = origin

    def define(self, name: str, kind: str, path: KeyPath, suffixes: list[str]) -> list[str]:
        """Let `name` stand for itself plus each suffix, and return those. A clash is reported, and returns none."""
        members = [name + suffix for suffix in suffixes]
        new = list(dict.fromkeys([name, *members]))
        for each in new:
            if each.casefold() in self._origins:
                self.define_broken(name)
                self._report_clash(each, kind, path)
                return []
        origin = f"{'.'.join(map(str, path))} (line {self._document.line(path)})"
        for each in new:
            self.reserve(each, kind, origin)
        self._definitions[name] = _Definition(kind, members)
        return members

    def _report_clash(self, name: str, kind: str, path: KeyPath) -> None:
        origin = self._origins[name.casefold()]
        earlier = self._definitions.get(name)
        if kind == "worker" and earlier and earlier.kind == "worker":
            cause = f"worker '{name}' is hosted twice: here and by {origin}"
        else:
            cause = f"the name '{name}' is already used by {origin}"
        self._document.report(path, cause, f"give each {kind} a name of its own")

    def define_broken(self, name: str) -> None:
        """The definition of `name` has a mistake already reported, so its uses are not mistakes."""
        self._broken.add(name)

    def is_broken(self, name: str) -> bool:
        """If `edge` is broken, so is `edge12`."""
        stem_length = len(name.rstrip("0123456789"))
        return any(name[:length] in self._broken for length in range(stem_length, len(name) + 1))

    def expand(self, name: str, path: KeyPath, *kinds: str) -> list[str]:
        """The names that `name` stands for, if it is of one of the `kinds`. Messages name the first kind."""
        found = self._definitions.get(name)
        if found and found.kind in kinds:
            return found.members
        wanted = kinds[0]
        section = "clients" if wanted == "worker" else f"{wanted}s"
        if (section,) in self._document.dropped or self.is_broken(name):
            return []
        fix = f"define it under `{section}`"
        if len(self._document.problems) < _MAX_SUGGESTIONS:
            choices = [each for each, definition in self._definitions.items() if definition.kind in kinds]
            fix = suggest(name, choices, fix)
        cause = f"'{name}' is a {found.kind}, not a {wanted}" if found else f"unknown {wanted} '{name}'"
        self._document.report(path, cause, fix)
        return []

    def expand_all(self, names: list[str], path: KeyPath, *kinds: str) -> list[str]:
        members: dict[str, None] = {}
        for place, name in self._document.items(path, names):
            for member in self.expand(name, place, *kinds):
                if member in members:
                    self._document.report(place, f"'{member}' is listed twice", "list it once")
                members[member] = None
        return list(members)

    def expand_one(self, name: str, path: KeyPath, kind: str) -> str | None:
        members = self.expand(name, path, kind)
        if len(members) > 1:
            cause = f"'{name}' stands for {len(members)} {kind}s, and only one fits here"
            self._document.report(path, cause, f"name one, such as '{members[0]}'")
        return members[0] if members else None
