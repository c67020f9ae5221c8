"""Pictures as Mermaid flowcharts."""

import itertools
import re

from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.palette import COLOURS, LAYER_COLOURS
from orchestrator.diagrams.scene import Scene, details
from orchestrator.domain.model import Model
from orchestrator.wording import count


def _label(*lines: str) -> str:
    """Anything that Mermaid or HTML could act on becomes a character code."""
    escaped = (re.sub(r"[^\w ,.:/()→-]", lambda match: f"#{ord(match[0])};", line) for line in lines if line)
    return '"' + "<br>".join(escaped) + '"'


def _styles(colours: dict[str, tuple[str, str]], used: set[str]) -> list[str]:
    chosen = (item for item in colours.items() if item[0] in used)
    return [f"  classDef {kind} fill:{fill},stroke:{line},color:#1f2933" for kind, (fill, line) in chosen]


def topology_mermaid(scene: Scene) -> str:
    topology = scene.topology
    ids = {name: f"e{number}" for number, name in enumerate(topology.entities)}  # a name could be a keyword
    fed: dict[str, dict[str, None]] = {}
    for route in scene.routes:
        way = " → ".join([route.source, *route.routers]) if route.routers else f"{route.source}, within the device"
        for client in route.clients:
            fed.setdefault(client, {})[way] = None
    lines = ["flowchart TB"]
    for number, (device, entities) in enumerate(topology.by_device().items()):
        lines.append(f"  subgraph d{number}[{_label(f'{device} ({topology.devices[device].ipv4})')}]")
        for entity in entities:
            # Streams are written on their clients: as edges of their own they would bury the links.
            label = _label(entity.name, details(entity), *list(fed.get(entity.name, ()))[:6])
            lines.append(
                f"    {ids[entity.name]}{f'([{label}])' if entity.kind == 'router' else f'[{label}]'}:::{entity.kind}"
            )
        lines += ["  end", f"  style d{number} fill:#f8fafc,stroke:#cbd5e1,color:#475569"]
    lines += [
        f"  {ids[scene.routers[link.first].name]} === {ids[scene.routers[link.last].name]}" for link in scene.links
    ]
    for leaf in (leaf for leaves in scene.attached.values() for leaf in leaves):
        lines += [
            f"  {ids[router]} {'-.-' if place else '---'} {ids[leaf.name]}" for place, router in enumerate(leaf.routers)
        ]
    return "\n".join([*lines, *_styles(COLOURS, {entity.kind for entity in topology.entities.values()})]) + "\n"


def model_mermaid(model: Model) -> str:
    rows = model_rows(model)
    lines = ["flowchart TB", f"  l0([{_label(model.name, model_summary(model))}]):::input"]
    for number, (before, row) in enumerate(itertools.pairwise(rows), 1):
        label = _label(row.kind, row.settings, count(row.parameters, "parameter") if row.parameters else "")
        lines.append(f"  l{number - 1} -->|{_label(before.shape)}| l{number}[{label}]:::{row.kind}")
    lines.append(f"  l{len(rows) - 1} -->|{_label(rows[-1].shape)}| result([output]):::input")
    return "\n".join([*lines, *_styles(LAYER_COLOURS, {row.kind for row in rows})]) + "\n"
