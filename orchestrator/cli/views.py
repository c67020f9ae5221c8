"""Plans and statuses as tables."""

from __future__ import annotations

import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from orchestrator.cli.printable import printable
from orchestrator.cli.streams import has_reader
from orchestrator.cli.tables import Cell, columns, print_table
from orchestrator.fleet.plan.change import Change
from orchestrator.wording import count, privacy_text, size, some

if TYPE_CHECKING:
    from orchestrator.fleet.inspect.status import Status
    from orchestrator.fleet.plan.plan import Plan

_ACTIONS = {"push": "cyan", "switch": "cyan", "start": "green", "restart": "yellow", "stop": "red"}
_STATES = {"ready": "green", "starting": "yellow", "waiting": "yellow", "stopped": "dim"}
_STATES |= {"running": "green", "finished": "green"}
_WEAK_POINTS_SHOWN = 3


def show_compiled(console: Console, plan: Plan) -> None:
    rows = []
    for device, entities in plan.topology.by_device().items():
        for index, entity in enumerate(entities):
            workers = some(worker.name for worker in entity.workers)
            address = f"{plan.topology.devices[device].ipv4}:{entity.port}"
            rows.append(["" if index else device, entity.name, entity.kind, address, some(entity.routers, 3), workers])
    console.print(f"Compiled {some(plan.files)}\n")
    print_table(console, rows, ["Device", "Entity", "Kind", "Address", "Dials", "Workers"])
    console.print()
    points = plan.weak_points()
    for point in points[:_WEAK_POINTS_SHOWN]:
        more = f" and {point.count - 5:,} more" if point.count > 5 else ""
        console.print(f"Losing the router {point.router} would cut off {', '.join(point.cut_off[:5])}{more}.")
    if rest := [point.router for point in points[_WEAK_POINTS_SHOWN:]]:
        console.print(f"Losing {some(rest)} would each cut off some too.")
    if points:
        console.print(
            "A run waits for a router's restart. For a way round, link more routers or list two in `router`.\n"
        )
    for sizes in plan.shares:
        console.print(Text(f"{printable(sizes.describe())}\n"))
    show_exposures(console, plan)
    for name, forecast in plan.privacy.items():
        spent = privacy_text(forecast.epsilon, forecast.delta, forecast.rounds, forecast.earlier_rounds)
        console.print(f"Privacy of {name} after a run: {spent}.\n")


def show_exposures(console: Console, plan: Plan) -> None:
    for exposure in plan.exposures:
        console.print(Text.assemble(("warning: ", "bold yellow"), exposure.describe()))
    if plan.exposures:
        console.print("To keep a source's rows on its device, stream them only to workers that live there.\n")


def show_changes(console: Console, changes: list[Change]) -> None:
    rows: list[list[Cell]] = []
    last = None
    order = {device: index for index, device in enumerate(dict.fromkeys(change.device for change in changes))}
    for change in sorted(changes, key=lambda change: order[change.device]):
        device = "" if change.device == last else change.device
        last = change.device
        rows.append([device, (change.action, _ACTIONS[change.action]), change.entity or "", printable(change.reason)])
    if rows:
        print_table(console, rows, ["Device", "Action", "Entity", "Why"])
        console.print()


def summarise_changes(plan: Plan) -> str:
    if not plan.changes:
        return "No changes."
    actions = Counter(change.action for change in plan.changes if change.entity)
    pushed = {change.device for change in plan.changes if change.action == "push"}
    containers = Counter(change.action for change in plan.changes if not change.entity and change.action != "push")
    parts = [f"{action} {count(number, 'container')}" for action, number in containers.items()]
    if pushed:
        parts.append(f"push to {count(len(pushed), 'device')}")
    parts += [f"{action} {count(actions[action], 'entity', 'entities')}" for action in _ACTIONS if actions[action]]
    return f"`deploy up` would {', '.join(parts)}."


def show_status(console: Console, status: Status) -> None:
    rows: list[list[Cell]] = [
        [
            *(each.device, each.name, each.kind, f"{each.ipv4}:{each.port}" if each.port else each.ipv4),
            (each.state, _STATES.get(each.state, "red")),
            *(str(each.pid or "-"), str(each.restarts), printable(each.detail)),
        ]
        for each in status.entities
    ]
    if rows:
        print_table(
            console, rows, ["Device", "Entity", "Kind", "Address", "State", "Pid", "Restarts", ""], right=(5, 6)
        )
    elif not status.unreachable:
        console.print("Nothing is running.")


def show_live(console: Console, statuses: Iterator[Status]) -> None:
    from rich.live import Live

    first = next(statuses)  # before the screen is taken over, since logging in may ask questions
    with Live(console=console, screen=True, auto_refresh=False) as live:
        for status in itertools.chain([first], statuses):
            view = _live_view(status, console.height if console.is_terminal else None)
            if console.is_terminal:
                live.update(view, refresh=True)
            else:
                console.print(view, end="\n\n")
            if not has_reader(sys.stdout):
                return


def _live_view(status: Status, height: int | None) -> Text:
    entities = status.entities
    room = max(1, height - 5 - min(3, len(status.unreachable))) if height else None
    if room and len(entities) > room:  # trouble goes first
        entities = sorted(entities, key=lambda each: _STATES.get(each.state) == "green")[:room]
    rows: list[list[Cell]] = [
        [
            *(each.device, each.name, (each.state, _STATES.get(each.state, "red")), str(each.restarts)),
            *("-" if each.cpu is None else f"{each.cpu:.0%}", size(each.memory) if each.memory else "-"),
            printable(each.detail),
        ]
        for each in entities
    ]
    lines = [Text(f"{time.strftime('%H:%M:%S')}  {status.rows()[0]}. Ctrl-C ends this view.\n")]
    lines.append(columns(rows, ["Device", "Entity", "State", "Restarts", "CPU", "Memory", ""], right=(3, 4, 5)))
    if hidden := len(status.entities) - len(entities):
        lines.append(Text(f"and {hidden:,} more"))
    lines += [Text(printable(f"{name}: {' '.join(why.split())}"), "red") for name, why in status.unreachable.items()]
    return Text("\n", no_wrap=bool(height), overflow="ellipsis").join(lines)
