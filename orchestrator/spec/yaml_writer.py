"""Write a document's values as YAML that reads back as the same values."""

from collections.abc import Iterator, Mapping

import yaml

from orchestrator.spec.document import Unquoted


def write_yaml(root: Mapping[str, object]) -> bytes:
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), *_Writer(root).events(root)]
    events += [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    return str(yaml.emit(events, allow_unicode=True, width=120)).encode()


class _Writer:
    """Where the spec uses a value of `env` through an alias, that stays an alias, so hiding it once hides it all."""

    def __init__(self, root: Mapping[str, object]) -> None:
        env = root.get("env")
        values = list(env.values()) if isinstance(env, dict) else []
        uses = [id(each) for each in _scalars(root)]
        # An alias is the very object that its anchor is. Python also shares strings of one character, unasked.
        shared = [id(each) for each in values if isinstance(each, str) and len(each) > 1 and uses.count(id(each)) > 1]
        self._anchors = {identity: f"env{number}" for number, identity in enumerate(shared, 1)}
        self._written: set[str] = set()

    def events(self, value: object) -> Iterator[yaml.Event]:
        if isinstance(value, Mapping):
            yield yaml.MappingStartEvent(None, None, implicit=True, flow_style=False)
            for key, item in value.items():
                yield yaml.ScalarEvent(None, None, (True, True), key)
                yield from self.events(item)
            yield yaml.MappingEndEvent()
        elif isinstance(value, list):
            is_flat = not any(isinstance(item, dict | list) for item in value)
            yield yaml.SequenceStartEvent(None, None, implicit=True, flow_style=is_flat)
            for item in value:
                yield from self.events(item)
            yield yaml.SequenceEndEvent()
        else:
            yield self._scalar(value)

    def _scalar(self, value: object) -> yaml.Event:
        anchor = self._anchors.get(id(value))
        if anchor in self._written:
            return yaml.AliasEvent(anchor)
        if anchor:
            self._written.add(anchor)
        style = None if value is None or isinstance(value, Unquoted) else '"'
        return yaml.ScalarEvent(anchor, None, (True, True), "null" if value is None else str(value), style=style)


def _scalars(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _scalars(item)
    else:
        yield value
