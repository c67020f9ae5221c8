"""The cluster as SVG. Routers stand in a column with their links to the left, so no line crosses a box."""

import textwrap

from orchestrator import wording
from orchestrator.diagrams.canvas import FAINT, GAP, TOP, Canvas, width_of
from orchestrator.diagrams.palette import DEVICE_COLOURS, ENTITY_COLOURS
from orchestrator.diagrams.scene import Link, Scene, details
from orchestrator.domain.topology import Entity

PAGE_WIDTH = 1000
_LINE_HEIGHT = 16
_TRACK_WIDTH = 14
_DETAIL_CHARACTERS = 28
_CHIPS_IN_ROW = 6


def topology_svg(
    scene: Scene, notes: dict[str, str] | None = None, loads: dict[frozenset[str], int] | None = None
) -> str:
    """`notes` adds a line to some entities' boxes, and `loads` has the bytes that crossed each link."""
    canvas = Canvas(scene.topology.name, scene.summary)
    bottom = _NetworkDrawing(canvas, scene, notes or {}, loads or {}).draw()
    if scene.routes:
        bottom = _draw_routes(canvas, scene, bottom + 20)
    _draw_devices(canvas, scene, bottom + 20)
    return canvas.render()


class _NetworkDrawing:
    """Each entity is a card. Those that dial a router hang in rows to its right."""

    def __init__(self, canvas: Canvas, scene: Scene, notes: dict[str, str], loads: dict[frozenset[str], int]) -> None:
        self._canvas = canvas
        self._scene = scene
        self._notes = notes
        self._loads = loads
        self._router_left = max((link.track for link in scene.links), default=0) * _TRACK_WIDTH + 4
        self._router_width = self._card_width(scene.routers)
        self._router_height = self._card_height(scene.routers)
        self._leaf_width = self._card_width(scene.leaves)

    def draw(self) -> float:
        """Returns the bottom edge."""
        tops = []
        y: float = TOP
        for router in self._scene.routers:
            tops.append(y)
            self._draw_card(router, self._router_left, y, self._router_width, self._router_height)
            leaves_bottom = self._draw_leaves(self._scene.attached[router.name], y)
            y = max(leaves_bottom, y + self._router_height + 2 * GAP)
        for link in self._scene.links:
            self._draw_link(link, tops[link.first], tops[link.last])
        return y

    def _draw_leaves(self, leaves: list[Entity], router_top: float) -> float:
        """Each row hangs from a level line that starts at the router. Returns the bottom edge."""
        router_right = self._router_left + self._router_width
        first_x = router_right + 2 * GAP
        column_width = self._leaf_width + GAP
        columns = max(2, int((PAGE_WIDTH - first_x) // column_width))
        line_y = router_top + GAP
        for row in _in_rows(leaves, columns):
            lefts = [first_x + column * column_width for column in range(len(row))]
            height = self._card_height(row)
            self._canvas.path(f"M{router_right:.0f} {router_top + GAP:.0f}h{GAP}V{line_y:.0f}H{lefts[-1] + 20:.0f}")
            for leaf, x in zip(row, lefts, strict=True):
                self._canvas.path(f"M{x + 20:.0f} {line_y:.0f}v10")
                self._draw_card(leaf, x, line_y + 10, self._leaf_width, height)
            line_y += height + 10 + GAP
        return line_y - GAP

    def _draw_link(self, link: Link, first_top: float, last_top: float) -> None:
        left = self._router_left
        middle = left + self._router_width / 2
        first_bottom = first_top + self._router_height
        is_straight = link.last - link.first == 1
        if is_straight:
            path = f"M{middle:.0f} {first_bottom:.0f}V{last_top:.0f}"
        else:  # It goes out to its track, down, and back in, with round corners.
            reach = link.track * _TRACK_WIDTH
            start_y = first_bottom - 16
            end_y = last_top + 16
            path = f"M{left} {start_y:.0f}h{8 - reach}q-8 0 -8 8V{end_y - 8:.0f}q0 8 8 8H{left}"
        colour = ENTITY_COLOURS["router"].outline
        if not self._loads:
            self._canvas.path(path, colour, width=2.5)
            return
        ends = frozenset((self._scene.routers[link.first].name, self._scene.routers[link.last].name))
        load = self._loads.get(ends, 0)
        self._canvas.path(path, colour, width=1 + 6 * load / max(1, *self._loads.values()))
        if is_straight:
            self._canvas.text(middle + 8, last_top - 9, wording.size(load), colour=FAINT)

    def _draw_card(self, entity: Entity, x: float, y: float, width: float, height: float) -> None:
        radius = 14 if entity.kind == "router" else 6
        self._canvas.box(x, y, width, height, ENTITY_COLOURS[entity.kind], radius)
        name, *rest = self._card_lines(entity)
        self._canvas.text(x + 10, y + 18, name, weight="bold")
        for number, line in enumerate(rest, 1):
            self._canvas.text(x + 10, y + 18 + number * _LINE_HEIGHT, line, colour=FAINT)

    def _card_lines(self, entity: Entity) -> list[str]:
        return [
            entity.name,
            f"{entity.kind.replace('_', ' ')} on {entity.device}",
            *textwrap.wrap(details(entity), _DETAIL_CHARACTERS),
            *textwrap.wrap(self._notes.get(entity.name, ""), _DETAIL_CHARACTERS),
        ]

    def _card_width(self, entities: list[Entity]) -> float:
        return max(width_of(line) for entity in entities for line in self._card_lines(entity)) + 20

    def _card_height(self, entities: list[Entity]) -> float:
        return max(len(self._card_lines(entity)) for entity in entities) * _LINE_HEIGHT + 12


def _draw_routes(canvas: Canvas, scene: Scene, top: float) -> float:
    """A line of chips for each route, with its phases to the right. Returns the bottom edge."""
    canvas.text(0, top + 8, "Streams", weight="bold", size=14)
    ys = [top + 26 * number for number in range(1, len(scene.routes) + 1)]
    widest = 0.0
    for route, y in zip(scene.routes, ys, strict=True):
        x = canvas.chip(0, y - 6, route.source, ENTITY_COLOURS["source"])
        stops = [(router, "router") for router in route.routers]
        stops.append((route.destination, "client"))
        for name, kind in stops:
            canvas.path(f"M{x:.0f} {y + 4:.0f}h16m-5 -4l5 4l-5 4")  # an arrow to the right
            x = canvas.chip(x + 17, y - 6, name, ENTITY_COLOURS[kind])
        widest = max(widest, x)
    for route, y in zip(scene.routes, ys, strict=True):
        canvas.text(widest + 2 * GAP, y + 8, wording.some(route.phases, 3), colour=FAINT)
    return ys[-1] + 26


def _draw_devices(canvas: Canvas, scene: Scene, top: float) -> None:
    """A box for each device, with a chip for each of its entities. The boxes wrap at the edge of the page."""
    canvas.text(0, top + 8, "Devices", weight="bold", size=14)
    x = 0.0
    y = top + 20
    tallest = 0.0
    for device, entities in scene.topology.by_device().items():
        ipv4 = scene.topology.devices[device].ipv4
        rows = _in_rows(entities, _CHIPS_IN_ROW)
        row_widths = [sum(width_of(entity.name) + 18 for entity in row) - 4 for row in rows]
        width = max([width_of(f"{device} {ipv4}"), *row_widths]) + 20
        height = 30 + 24 * len(rows)
        if x and x + width > PAGE_WIDTH:
            x = 0
            y += tallest + 10
            tallest = 0
        canvas.box(x, y, width, height, DEVICE_COLOURS)
        canvas.text(x + 10, y + 18, device, weight="bold")
        canvas.text(x + 10 + width_of(f"{device} "), y + 18, ipv4, colour=FAINT)
        for number, row in enumerate(rows):
            edge = x + 6
            for entity in row:
                edge = canvas.chip(edge + 4, y + 26 + 24 * number, entity.name, ENTITY_COLOURS[entity.kind])
        x = x + width + 10
        tallest = max(tallest, height)


def _in_rows(items: list[Entity], length: int) -> list[list[Entity]]:
    return [items[start : start + length] for start in range(0, len(items), length)]
