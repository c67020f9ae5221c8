"""A spec as people write one: a line for each device, entity and stream."""

import re
from typing import Any

import yaml

_SECTIONS = ("name", "devices", "main_server", "api_server", "routers", "sources", "clients", "models", "groups")
_BLOCK_DEPTHS = {"main_server": 0, "api_server": 0, "models": 2}  # below these levels, a value stays on its line
_BLOCK_LISTS = {"phases": 2, "streams": 1}


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # A spec reads every scalar as text, so a number needs no quotes to stay as it is.
        if kind is yaml.ScalarNode and re.fullmatch(r"[0-9][0-9.e-]*", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def spec_text(root: dict[str, Any]) -> str:
    sections = (key for key in (*_SECTIONS, "experiment") if key in root)
    parts = [
        yaml.serialize(_section(key, root[key]), Dumper=_Dumper, width=1000, allow_unicode=True) for key in sections
    ]
    return "\n".join(parts)


def _section(key: str, value: Any) -> yaml.Node:
    return _node({key: value}, _BLOCK_DEPTHS.get(key, 1) + 1)


def _node(value: Any, block_levels: int) -> yaml.Node:
    is_flow = block_levels <= 0
    if isinstance(value, dict):
        lists = {key: _BLOCK_LISTS.get(key, 0) for key, item in value.items() if isinstance(item, list)}
        pairs = [(_node(key, 0), _node(item, lists.get(key, block_levels - 1))) for key, item in value.items()]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=is_flow)
    if isinstance(value, list):
        return yaml.SequenceNode(
            "tag:yaml.org,2002:seq", [_node(x, block_levels - 1) for x in value], flow_style=is_flow
        )
    if isinstance(value, bool):
        return yaml.ScalarNode("tag:yaml.org,2002:bool", str(value).lower())
    return yaml.ScalarNode(_Dumper.DEFAULT_SCALAR_TAG, str(value))
