"""Diagrams for a terminal."""

from collections.abc import Sequence

from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.scene import Link, Scene, details
from orchestrator.domain.model import Model
from orchestrator.wording import some

MAX_TRACKS = 12  # Beyond that, the lines would say less than the lists of links.


def topology_text(scene: Scene) -> str:
    entities = _columns([["Entity", "Kind", "Device", "Address", ""], *_entity_rows(scene)])
    parts = [f"{scene.topology.name}: {scene.summary}", entities]
    if scene.routes:
        streams = [["Stream", "Phases"]]
        for route in scene.routes:
            streams.append([" → ".join([route.source, *route.routers, route.destination]), some(route.phases, 3)])
        parts.append(_columns(streams))
    return "\n\n".join(parts) + "\n"


def _entity_rows(scene: Scene) -> list[list[str]]:
    """Each router and then the entities that dial it, with the links between routers drawn to their left."""
    links = scene.links
    tracks = max((link.track + 1 for link in links), default=0)
    if tracks > MAX_TRACKS:
        links = []
        tracks = 0
    rows = []
    for index, router in enumerate(scene.routers):
        beside = [link for link in links if link.first <= index <= link.last]
        neighbours = scene.neighbours[router.name]
        linked = f"links to {some(neighbours)}" if neighbours else ""
        joints = _joints(beside, index, tracks)
        rows.append([f"{joints}● {router.name}", "router", router.device, scene.address(router), linked])
        continuing = {link.track for link in beside if link.last > index}
        gutter = "".join("│ " if track in continuing else "  " for track in reversed(range(tracks)))
        leaves = scene.attached[router.name]
        for leaf in leaves:
            branch = "└─" if leaf is leaves[-1] else "├─"
            kind = leaf.kind.replace("_", " ")
            rows.append([f"{gutter}{branch} {leaf.name}", kind, leaf.device, scene.address(leaf), details(leaf)])
    return rows


def _joints(links: list[Link], index: int, tracks: int) -> str:
    """What stands to the left of a router. A level line runs to it from the outermost link that ends there."""
    text = ""
    has_level_line = False
    for track in reversed(range(tracks)):
        on_track = [link for link in links if link.track == track]
        goes_up = any(link.last == index for link in on_track)
        goes_down = any(link.first == index for link in on_track)
        if goes_up and goes_down:
            text += "┼" if has_level_line else "├"
        elif goes_up:
            text += "┴" if has_level_line else "╰"
        elif goes_down:
            text += "┬" if has_level_line else "╭"
        elif on_track:
            text += "│"
        else:
            text += "─" if has_level_line else " "
        if goes_up or goes_down:
            has_level_line = True
        text += "─" if has_level_line else " "
    return text


def model_text(model: Model) -> str:
    rows = model_rows(model)
    width = max(len("Parameters"), *(len(f"{row.parameters:,}") for row in rows))
    joints = ["╭", *["├"] * (len(rows) - 2), "╰"]
    table = [["Layer", "", "Output", "Parameters"]]
    for joint, row in zip(joints, rows, strict=True):
        parameters = f"{row.parameters:>{width},}" if row.parameters else ""
        table.append([f"{joint} {row.kind}", row.settings, row.shape, parameters])
    return f"{model.name}: {model_summary(model)}\n\n{_columns(table)}\n"


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
