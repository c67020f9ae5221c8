"""A spec's text without the values of its `env`, for the copies that people share."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

HIDDEN = "(hidden)"
_UNREADABLE = b"# The spec is left out: it is not valid YAML, so its `env` could not be hidden.\n"


@dataclass(frozen=True)
class Redacted:
    text: bytes
    env: dict[str, str] = field(repr=False)  # what was taken out


@dataclass
class _Node:
    start: int
    end: int
    anchor: str | None
    text: str | None = None  # of a scalar
    is_mapping: bool = False
    children: list["_Node"] = field(default_factory=list)  # a mapping's are its keys and values in turn


def redact(spec: bytes) -> Redacted:
    """All else stays as it was written, except comments inside `env`, which often hold an earlier value."""
    text = spec.decode(json.detect_encoding(spec), "replace")
    try:
        sections = [(key, value) for root in _parse(text) for key, value in _entries(root) if key.text == "env"]
    except (yaml.YAMLError, KeyError):
        return Redacted(_UNREADABLE, {})
    if not sections:
        return Redacted(spec, {})
    env: dict[str, str] = {}
    edits: dict[tuple[int, int], str] = {}
    for key, section in sections:
        for name, value in _entries(section):
            if value.text:
                env.setdefault(str(name.text), value.text)
                edits[value.start, value.end] = _stand_in(value, text)
        edits |= dict.fromkeys(_comments(text, key, section), "")
    for (start, end), replacement in sorted(edits.items(), reverse=True):
        text = text[:start] + replacement + text[end:]
    return Redacted(text.encode(), env)


def _parse(text: str) -> list[_Node]:
    # YAML cannot read JSON's pairs of escapes. Their stand-ins are as long, so every position still holds.
    events = yaml.parse(re.sub(r"(?i)\\ud[89a-f]", r"\\u00", text), Loader=yaml.CSafeLoader)
    anchors: dict[str, _Node] = {}
    return [_node(event, events, anchors) for event in events if isinstance(event, yaml.NodeEvent)]


def _node(event: yaml.Event, events: Iterator[yaml.Event], anchors: dict[str, _Node]) -> _Node:
    """An alias gives its anchor's node, since that is where the value is written."""
    if isinstance(event, yaml.AliasEvent):
        return anchors[str(event.anchor)]
    assert isinstance(event, yaml.NodeEvent) and event.start_mark and event.end_mark
    node = _Node(event.start_mark.index, event.end_mark.index, event.anchor)
    if isinstance(event, yaml.ScalarEvent):
        node.text = event.value
    else:
        node.is_mapping = isinstance(event, yaml.MappingStartEvent)
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            node.children.append(_node(inner, events, anchors))
        assert inner.end_mark
        node.end = inner.end_mark.index
    if node.anchor:
        anchors[node.anchor] = node
    return node


def _entries(node: _Node) -> Iterator[tuple[_Node, _Node]]:
    """The keys and values of a mapping, or of a list of mappings, with those that `<<` merges in."""
    if not node.is_mapping:
        for child in node.children:
            yield from _entries(child)
        return
    for key, value in zip(node.children[::2], node.children[1::2], strict=True):
        if key.text == "<<":
            yield from _entries(value)
        else:
            yield key, value


def _stand_in(value: _Node, text: str) -> str:
    written = text[value.start : value.end]
    anchor = f"&{value.anchor} " if value.anchor else ""
    line_ends = written[len(written.rstrip()) :]  # a block scalar includes them
    return f'{anchor}"{HIDDEN}"{line_ends}'


def _scalars(node: _Node) -> Iterator[_Node]:
    if node.text is not None:
        yield node
    for child in node.children:
        yield from _scalars(child)


def _comments(text: str, key: _Node, section: _Node) -> Iterator[tuple[int, int]]:
    """From the key to the end of its section. A comment in the first column there belongs to the next section."""
    scalars = list(_scalars(section))
    last = max([key.end, *(each.end for each in scalars)])
    following = re.compile(r"(?m)^\S").search(text, last)
    end = following.start() if following else len(text)
    position = key.end
    for scalar in sorted([*scalars, _Node(end, end, None)], key=lambda each: each.start):
        if scalar.start >= position:
            for comment in re.compile(r"(?m)(^[ \t]*#.*\n?|[ \t]+#[^\r\n]*)").finditer(text, position, scalar.start):
                yield comment.span()
            position = scalar.end
