"""Diagrams as Mermaid flowcharts."""

import itertools
import re

from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.palette import DEVICE_COLOURS, ENTITY_COLOURS, LAYER_COLOURS, Colours
from orchestrator.diagrams.scene import Scene, details
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Entity
from orchestrator.wording import count

_MAX_STREAMS_IN_LABEL = 6


def _label(*lines: str) -> str:
    """Anything that Mermaid or HTML could act on becomes a character code."""
    escaped = (re.sub(r"[^\w ,.:/()→-]", lambda match: f"#{ord(match[0])};", line) for line in lines if line)
    return '"' + "<br>".join(escaped) + '"'


def _styles(colours: dict[str, Colours], used: set[str]) -> list[str]:
    return [
        f"  classDef {kind} fill:{fill},stroke:{outline},color:#1f2933"
        for kind, (fill, outline) in colours.items()
        if kind in used
    ]


def topology_mermaid(scene: Scene) -> str:
    topology = scene.topology
    ids = {name: f"e{number}" for number, name in enumerate(topology.entities)}  # A name could be a keyword.
    streams = _streams_by_client(scene)
    device_style = f"fill:{DEVICE_COLOURS.fill},stroke:{DEVICE_COLOURS.outline},color:#475569"
    lines = ["flowchart TB"]
    for number, (device, entities) in enumerate(topology.by_device().items()):
        title = _label(f"{device} ({topology.devices[device].ipv4})")
        lines.append(f"  subgraph d{number}[{title}]")
        for entity in entities:
            lines.append(f"    {ids[entity.name]}{_node(entity, streams.get(entity.name, []))}")
        lines += ["  end", f"  style d{number} {device_style}"]
    for link in scene.links:
        first = scene.routers[link.first]
        last = scene.routers[link.last]
        lines.append(f"  {ids[first.name]} === {ids[last.name]}")
    for leaf in scene.leaves:
        first_choice, *fallbacks = leaf.routers
        lines.append(f"  {ids[first_choice]} --- {ids[leaf.name]}")
        lines += [f"  {ids[router]} -.- {ids[leaf.name]}" for router in fallbacks]
    lines += _styles(ENTITY_COLOURS, {entity.kind for entity in topology.entities.values()})
    return "\n".join(lines) + "\n"


def _streams_by_client(scene: Scene) -> dict[str, list[str]]:
    """Streams are written on their clients: as edges of their own they would bury the links."""
    streams: dict[str, dict[str, None]] = {}
    for route in scene.routes:
        way = " → ".join([route.source, *route.routers]) if route.routers else f"{route.source}, within the device"
        for client in route.clients:
            streams.setdefault(client, {})[way] = None
    return {client: list(ways) for client, ways in streams.items()}


def _node(entity: Entity, streams: list[str]) -> str:
    label = _label(entity.name, details(entity), *streams[:_MAX_STREAMS_IN_LABEL])
    box = f"([{label}])" if entity.kind == "router" else f"[{label}]"
    return f"{box}:::{entity.kind}"


def model_mermaid(model: Model) -> str:
    rows = model_rows(model)
    lines = ["flowchart TB", f"  l0([{_label(model.name, model_summary(model))}]):::input"]
    for number, (before, row) in enumerate(itertools.pairwise(rows), 1):
        label = _label(row.kind, row.settings, count(row.parameters, "parameter") if row.parameters else "")
        lines.append(f"  l{number - 1} -->|{_label(before.shape)}| l{number}[{label}]:::{row.kind}")
    lines.append(f"  l{len(rows) - 1} -->|{_label(rows[-1].shape)}| result([output]):::input")
    return "\n".join([*lines, *_styles(LAYER_COLOURS, {row.kind for row in rows})]) + "\n"
