"""Write a spec as people do: a line for each device, entity and stream."""

import re
from collections.abc import Mapping

import yaml

_SECTIONS = (
    *("name", "devices", "main_server", "api_server", "routers", "sources", "clients"),
    *("models", "groups", "experiment"),
)
# How many levels of a section are written in YAML's block style. Deeper values stay on one line. The default is 1.
_BLOCK_LEVELS = {"main_server": 0, "api_server": 0, "models": 2}
# The same for a list, by its key. The default is 0.
_LIST_BLOCK_LEVELS = {"phases": 2, "streams": 1}


class _Dumper(yaml.SafeDumper):
    """Indents a list under its key."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def spec_text(root: Mapping[str, object]) -> str:
    """An empty line stands between two sections."""
    return "\n".join(_section_text(key, root[key]) for key in _SECTIONS if key in root)


def _section_text(key: str, value: object) -> str:
    node = _node({key: value}, block_levels=1 + _BLOCK_LEVELS.get(key, 1))
    text: str = yaml.serialize(node, Dumper=_Dumper, width=1000, allow_unicode=True)
    return text


def _node(value: object, block_levels: int) -> yaml.Node:
    is_on_one_line = block_levels <= 0
    if isinstance(value, dict):
        pairs = []
        for key, item in value.items():
            levels = _LIST_BLOCK_LEVELS.get(key, 0) if isinstance(item, list) else block_levels - 1
            pairs.append((_node(key, 0), _node(item, levels)))
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=is_on_one_line)
    if isinstance(value, list):
        items = [_node(item, block_levels - 1) for item in value]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=is_on_one_line)
    if isinstance(value, bool):
        return yaml.ScalarNode("tag:yaml.org,2002:bool", str(value).lower())
    text = str(value)
    tag = _Dumper.DEFAULT_SCALAR_TAG
    if re.fullmatch(r"[0-9][0-9.e-]*", text):
        # A spec reads every scalar as text, so a number needs no quotes. PyYAML omits them for the tag it would infer.
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    return yaml.ScalarNode(tag, text)
