"""Pictures for a terminal."""

from collections.abc import Sequence

from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.scene import Link, Scene, details
from orchestrator.domain.model import Model
from orchestrator.wording import some

MAX_LANES = 12  # beyond that, the lines would say less than the lists of links
_JOINTS = {(False, True): "╭┬", (True, False): "╰┴", (True, True): "├┼"}  # by whether a link goes up, and down


def topology_text(scene: Scene) -> str:
    lanes = max((link.lane + 1 for link in scene.links), default=0)
    links, lanes = (scene.links, lanes) if lanes <= MAX_LANES else ([], 0)
    rows = []
    for place, router in enumerate(scene.routers):
        near = [link for link in links if link.first <= place <= link.last]
        linked = f"links to {some(scene.neighbours[router.name])}" if scene.neighbours[router.name] else ""
        rows.append(
            [f"{_joints(near, place, lanes)}● {router.name}", "router", router.device, scene.address(router), linked]
        )
        passing = {link.lane for link in near if link.last > place}
        gutter = "".join("│ " if lane in passing else "  " for lane in reversed(range(lanes)))
        for leaf in scene.attached[router.name]:
            branch = "└─" if leaf is scene.attached[router.name][-1] else "├─"
            kind = leaf.kind.replace("_", " ")
            rows.append([f"{gutter}{branch} {leaf.name}", kind, leaf.device, scene.address(leaf), details(leaf)])
    parts = [f"{scene.topology.name}: {scene.summary}", _columns([["Entity", "Kind", "Device", "Address", ""], *rows])]
    if scene.routes:
        ways = [[" → ".join([each.source, *each.routers, each.ends]), some(each.phases, 3)] for each in scene.routes]
        parts.append(_columns([["Stream", "Phases"], *ways]))
    return "\n\n".join(parts) + "\n"


def _joints(links: list[Link], place: int, lanes: int) -> str:
    text, is_joined = "", False
    for lane in reversed(range(lanes)):
        own = [link for link in links if link.lane == lane]
        ends = any(link.last == place for link in own), any(link.first == place for link in own)
        text += _JOINTS[ends][is_joined] if any(ends) else "│" if own else " ─"[is_joined]
        is_joined |= any(ends)
        text += " ─"[is_joined]
    return text


def model_text(model: Model) -> str:
    rows = model_rows(model)
    width = max(len("Parameters"), *(len(f"{row.parameters:,}") for row in rows))
    cells = []
    for row in rows:
        joint = "╭" if row is rows[0] else "╰" if row is rows[-1] else "├"
        cells.append(
            [f"{joint} {row.kind}", row.settings, row.shape, f"{row.parameters:>{width},}" * bool(row.parameters)]
        )
    return f"{model.name}: {model_summary(model)}\n\n{_columns([['Layer', '', 'Output', 'Parameters'], *cells])}\n"


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
