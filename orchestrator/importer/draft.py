"""A spec in the making, which knows where each of its values came from."""

from orchestrator.spec.document import Document, KeyPath


class Draft:
    """`stock_keys` map the keys of a value to the names that they have in Nerlnet's file."""

    def __init__(self) -> None:
        self.root: dict[str, object] = {}
        self.origins: dict[KeyPath, tuple[Document, KeyPath]] = {}
        self._sections: dict[str, dict[str, object]] = {}

    def put(self, key: str, value: object, file: Document, origin: KeyPath, /, **stock_keys: str) -> None:
        """Set a top-level key."""
        self.root[key] = value
        self.trace((key,), file, origin, **stock_keys)

    def add(
        self, section: str, name: str, value: object, file: Document, origin: KeyPath, /, **stock_keys: str
    ) -> None:
        """Add to a section of named things, such as `routers`. A name that is taken is reported."""
        entries = self._sections.setdefault(section, {})
        self.root[section] = entries
        if name in entries:
            _, earlier = self.origins[section, name]
            cause = f"the name '{name}' is also used on line {file.line(earlier)}"
            file.report(origin, cause, "give each a name of its own")
            return
        entries[name] = value
        self.trace((section, name), file, origin, **stock_keys)

    def trace(self, path: KeyPath, file: Document, origin: KeyPath, /, **stock_keys: str) -> None:
        """Have mistakes at `path` in the spec reported at `origin` in the file."""
        self.origins[path] = (file, origin)
        for key, stock_key in stock_keys.items():
            self.origins[*path, key] = (file, (*origin, stock_key))
