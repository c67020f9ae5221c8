"""Pictures as SVG. Routers stand in a column with their links to the left, so no line crosses a box."""

import textwrap

from orchestrator import wording
from orchestrator.diagrams.canvas import FAINT, RULE, Canvas, width_of
from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.palette import COLOURS, LAYER_COLOURS
from orchestrator.diagrams.scene import Scene, details
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Entity
from orchestrator.wording import some

TOP, GAP, LINE, LANE = 60, 14, 16, 14
PAGE = 1000
_DETAIL_CHARACTERS = 28
_DEVICE = ("#f8fafc", "#cbd5e1")


def topology_svg(
    scene: Scene, notes: dict[str, str] | None = None, loads: dict[frozenset[str], int] | None = None
) -> str:
    """`notes` adds a line to some entities' boxes, and `loads` has the bytes that crossed each link."""
    canvas = Canvas(scene.topology.name, scene.summary)
    y = _draw_network(canvas, scene, notes or {}, loads or {})
    y = _draw_routes(canvas, scene, y + 20) if scene.routes else y
    _draw_devices(canvas, scene, y + 20)
    return canvas.render()


def _draw_network(canvas: Canvas, scene: Scene, notes: dict[str, str], loads: dict[frozenset[str], int]) -> float:
    def lines(entity: Entity) -> list[str]:
        more = [
            line
            for text in (details(entity), notes.get(entity.name, ""))
            for line in textwrap.wrap(text, _DETAIL_CHARACTERS)
        ]
        return [entity.name, f"{entity.kind.replace('_', ' ')} on {entity.device}", *more]

    def size(entities: list[Entity]) -> tuple[float, float]:
        texts = [lines(entity) for entity in entities]
        return max(width_of(line) for each in texts for line in each) + 20, max(map(len, texts)) * LINE + 12

    def card(entity: Entity, x: float, y: float, width: float, height: float) -> None:
        canvas.box(x, y, width, height, COLOURS[entity.kind], radius=14 if entity.kind == "router" else 6)
        name, *rest = lines(entity)
        canvas.text(x + 10, y + 18, name, weight="bold")
        for number, line in enumerate(rest, 1):
            canvas.text(x + 10, y + 18 + number * LINE, line, colour=FAINT)

    left = max((link.lane for link in scene.links), default=0) * LANE + 4
    router_width, router_height = size(scene.routers)
    leaf_width = size([leaf for leaves in scene.attached.values() for leaf in leaves])[0]
    first_x = left + router_width + 2 * GAP
    across, y, tops = max(2, int((PAGE - first_x) // (leaf_width + GAP))), float(TOP), list[float]()
    for router in scene.routers:
        tops.append(y)
        card(router, left, y, router_width, router_height)
        leaves, bus = scene.attached[router.name], y + GAP
        for start in range(0, len(leaves), across):
            row = leaves[start : start + across]
            drops = [first_x + column * (leaf_width + GAP) for column in range(len(row))]
            canvas.path(f"M{left + router_width:.0f} {tops[-1] + GAP:.0f}h{GAP}V{bus:.0f}H{drops[-1] + 20:.0f}")
            for leaf, x in zip(row, drops, strict=True):
                canvas.path(f"M{x + 20:.0f} {bus:.0f}v10")
                card(leaf, x, bus + 10, leaf_width, size(row)[1])
            bus += size(row)[1] + 10 + GAP
        y = max(bus - GAP, y + router_height + 2 * GAP)
    for link in scene.links:
        first, last = tops[link.first], tops[link.last]
        steps = f"M{left + router_width / 2:.0f} {first + router_height:.0f}V{last:.0f}"
        if link.last - link.first > 1:
            out, leaves_at, meets_at = link.lane * LANE, first + router_height - 16, last + 16
            steps = f"M{left} {leaves_at:.0f}h{8 - out}q-8 0 -8 8V{meets_at - 8:.0f}q0 8 8 8H{left}"
        load = loads.get(frozenset((scene.routers[link.first].name, scene.routers[link.last].name)), 0)
        canvas.path(steps, COLOURS["router"][1], width=1 + 6 * load / max(1, *loads.values()) if loads else 2.5)
        if loads and link.last - link.first == 1:
            canvas.text(left + router_width / 2 + 8, last - 9, wording.size(load), colour=FAINT)
    return y


def _draw_routes(canvas: Canvas, scene: Scene, y: float) -> float:
    canvas.text(0, y + 8, "Streams", weight="bold", size=14)
    ends = []
    for route in scene.routes:
        y += 26
        x = canvas.chip(0, y - 6, route.source, COLOURS["source"])
        for name, kind in (*((router, "router") for router in route.routers), (route.ends, "client")):
            canvas.path(f"M{x:.0f} {y + 4:.0f}h16m-5 -4l5 4l-5 4")
            x = canvas.chip(x + 17, y - 6, name, COLOURS[kind])
        ends.append((x, y))
    column = max(x for x, _ in ends) + 2 * GAP
    for route, (_, line) in zip(scene.routes, ends, strict=True):
        canvas.text(column, line + 8, some(route.phases, 3), colour=FAINT)
    return y + 26


def _draw_devices(canvas: Canvas, scene: Scene, y: float) -> None:
    canvas.text(0, y + 8, "Devices", weight="bold", size=14)
    x, y, tallest = 0.0, y + 20, 0.0
    for device, entities in scene.topology.by_device().items():
        title = f"{device} {scene.topology.devices[device].ipv4}"
        rows = [entities[start : start + 6] for start in range(0, len(entities), 6)]
        width = max([width_of(title), *(sum(width_of(each.name) + 18 for each in row) - 4 for row in rows)]) + 20
        if x and x + width > PAGE:
            x, y, tallest = 0, y + tallest + 10, 0
        canvas.box(x, y, width, 30 + 24 * len(rows), _DEVICE)
        canvas.text(x + 10, y + 18, device, weight="bold")
        canvas.text(x + 10 + width_of(f"{device} "), y + 18, scene.topology.devices[device].ipv4, colour=FAINT)
        for number, row in enumerate(rows):
            edge = x + 6
            for entity in row:
                edge = canvas.chip(edge + 4, y + 26 + 24 * number, entity.name, COLOURS[entity.kind])
        x, tallest = x + width + 10, max(tallest, 30 + 24 * len(rows))


def model_svg(model: Model) -> str:
    canvas, rows = Canvas(model.name, model_summary(model)), model_rows(model)
    kinds, settings = (max(width_of(getattr(row, key)) for row in rows) + 20 for key in ("kind", "settings"))
    most, width = max(row.parameters for row in rows), kinds + settings + 10
    figures = width + width_of(f"{most:,}") + 2 * GAP
    if most:
        canvas.text(width + 2 * GAP, TOP + 19, "parameters", colour=FAINT)
    for number, row in enumerate(rows):
        y = TOP + number * 58
        canvas.box(0, y, width, 30, LAYER_COLOURS[row.kind])
        canvas.text(10, y + 19, row.kind, weight="bold")
        canvas.text(10 + kinds, y + 19, row.settings, colour=FAINT)
        canvas.path(f"M30 {y + 30}v27m-4 -5l4 5l4 -5", RULE)
        canvas.text(42, y + 48, row.shape)
        if row.parameters:
            canvas.text(figures, y + 19, f"{row.parameters:,}", ends=True)
            canvas.box(figures + 10, y + 9, max(2, 160 * row.parameters / most), 12, LAYER_COLOURS[row.kind], radius=2)
    return canvas.render()
