"""A namespace in which one name, such as `edge`, can stand for several."""

from orchestrator.spec.document import Document, KeyPath, suggest

_SUGGESTIONS = 200  # finding near names is slow, and only the first mistakes are shown


class Names:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._entries: dict[str, tuple[str, list[str]]] = {}
        self._origins: dict[str, str] = {}
        self._broken: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def reserve(self, name: str, kind: str, origin: str) -> None:
        self._entries[name] = kind, [name]
        self._origins[name.casefold()] = origin

    def define(self, name: str, kind: str, path: KeyPath, suffixes: list[str]) -> list[str]:
        """Define `name` plus each suffix. Returns the members; a clash is reported and returns none."""
        members = [name + suffix for suffix in suffixes]
        new = list(dict.fromkeys([name, *members]))
        # Names become file names, and a Mac's disk ignores case.
        if taken := next((each for each in new if each.casefold() in self._origins), None):
            cause = f"the name '{taken}' is already used by {self._origins[taken.casefold()]}"
            self.define_broken(name)
            if kind == "worker" and self._entries.get(taken, ("",))[0] == "worker":
                cause = f"worker '{taken}' is hosted twice: here and by {self._origins[taken.casefold()]}"
            self._document.report(path, cause, f"give each {kind} a name of its own")
            return []
        origin = f"{'.'.join(map(str, path))} (line {self._document.line(path)})"
        for each in new:
            self.reserve(each, kind, origin)
        self._entries[name] = kind, members
        return members

    def define_broken(self, name: str) -> None:
        """The definition of `name` has a mistake already reported, so its uses are not mistakes."""
        self._broken.add(name)

    def is_broken(self, name: str) -> bool:
        stem = len(name.rstrip("0123456789"))
        return any(name[:length] in self._broken for length in range(stem, len(name) + 1))

    def expand(self, name: str, path: KeyPath, *kinds: str) -> list[str]:
        kind, members = self._entries.get(name, ("", []))
        if kind in kinds:
            return members
        section = "clients" if kinds[0] == "worker" else f"{kinds[0]}s"
        if (section,) in self._document.dropped or self.is_broken(name):
            return []
        fix = f"define it under `{section}`"
        if len(self._document.problems) < _SUGGESTIONS:
            fix = suggest(name, (each for each, entry in self._entries.items() if entry[0] in kinds), fix)
        cause = f"'{name}' is a {kind}, not a {kinds[0]}" if kind else f"unknown {kinds[0]} '{name}'"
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
