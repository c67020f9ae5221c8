"""Plans, statuses and results as tables."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from orchestrator.cli.terminal import printable
from orchestrator.doctor import FAILED, OK, WARNING, Diagnosis
from orchestrator.fleet.change import Change
from orchestrator.fleet.plan import Plan
from orchestrator.fleet.status import Status
from orchestrator.results.figures import SCORES, scores_in
from orchestrator.results.record import RunResult
from orchestrator.wording import count, figure, size, some

_ACTIONS = {"push": "cyan", "switch": "cyan", "start": "green", "restart": "yellow", "stop": "red"}
_STATES = {"ready": "green", "starting": "yellow", "waiting": "yellow", "stopped": "dim"}
_STATES |= {"running": "green", "finished": "green"}
_RESULTS = {OK: "green", WARNING: "yellow", FAILED: "red"}
_WORKERS_SHOWN, _WEAK_POINTS_SHOWN, _CLASSES_SHOWN, _DEVICES_IN_FULL = 12, 3, 40, 5

Cell = str | tuple[str, str]  # text, or text and its style


def _table(
    console: Console, rows: Sequence[Sequence[Cell]], header: Sequence[str] = (), right: Sequence[int] = ()
) -> None:
    console.print(_columns(rows, header, right))


def _columns(rows: Sequence[Sequence[Cell]], header: Sequence[str], right: Sequence[int] = ()) -> Text:
    """Plain columns that never cut or fold a cell, so that output can be searched and copied."""
    styled = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    styled = [[(title, "bold") for title in header], *styled] if header else styled
    widths = [max(len(text) for text, _ in column) for column in zip(*styled, strict=True)]
    lines = []
    for row in styled:
        cells = (
            (text.rjust(width) if column in right else text.ljust(width), style)
            for column, ((text, style), width) in enumerate(zip(row, widths, strict=True))
        )
        lines.append(Text("  ").join(Text(*cell) for cell in cells))
        lines[-1].rstrip()
    return Text("\n").join(lines)


def show_compiled(console: Console, plan: Plan) -> None:
    rows = []
    for device, entities in plan.topology.by_device().items():
        for index, entity in enumerate(entities):
            workers = some(worker.name for worker in entity.workers)
            address = f"{plan.topology.devices[device].ipv4}:{entity.port}"
            rows.append(["" if index else device, entity.name, entity.kind, address, some(entity.routers, 3), workers])
    console.print(f"Compiled {some(plan.files)}\n")
    _table(console, rows, ["Device", "Entity", "Kind", "Address", "Dials", "Workers"])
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


def show_changes(console: Console, changes: list[Change]) -> None:
    rows: list[list[Cell]] = []
    last = None
    order = {device: index for index, device in enumerate(dict.fromkeys(change.device for change in changes))}
    for change in sorted(changes, key=lambda change: order[change.device]):
        device, last = "" if change.device == last else change.device, change.device
        rows.append([device, (change.action, _ACTIONS[change.action]), change.entity or "", printable(change.reason)])
    if rows:
        _table(console, rows, ["Device", "Action", "Entity", "Why"])
        console.print()


def summarise_changes(plan: Plan) -> str:
    if not plan.changes:
        return "No changes."
    actions = Counter(change.action for change in plan.changes if change.entity)
    pushed = {change.device for change in plan.changes if change.action == "push"}
    containers = Counter(change.action for change in plan.changes if not change.entity and change.action != "push")
    parts = [f"{action} {count(number, 'container')}" for action, number in containers.items()]
    parts += [f"push to {count(len(pushed), 'device')}"] if pushed else []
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
        _table(console, rows, ["Device", "Entity", "Kind", "Address", "State", "Pid", "Restarts", ""], right=(5, 6))
    elif not status.unreachable:
        console.print("Nothing is running.")


def show_live(console: Console, statuses: Iterator[Status]) -> None:
    from rich.live import Live

    first = next(statuses)  # before the screen is taken over, since logging in may ask questions
    with Live(console=console, screen=True, auto_refresh=False) as live:
        for status in itertools.chain([first], statuses):
            view = _live_view(status, console.height if console.is_terminal else None)
            live.update(view, refresh=True) if console.is_terminal else console.print(view, end="\n\n")


def _live_view(status: Status, height: int | None) -> Text:
    entities, room = status.entities, height and max(1, height - 5 - min(3, len(status.unreachable)))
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
    lines.append(_columns(rows, ["Device", "Entity", "State", "Restarts", "CPU", "Memory", ""], right=(3, 4, 5)))
    lines += [Text(f"and {hidden:,} more")] if (hidden := len(status.entities) - len(entities)) else []
    lines += [Text(printable(f"{name}: {' '.join(why.split())}"), "red") for name, why in status.unreachable.items()]
    return Text("\n", no_wrap=bool(height), overflow="ellipsis").join(lines)


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    rows: list[list[Cell]] = []
    groups = [(name, [*own]) for name, own in itertools.groupby(diagnosis.findings, lambda each: each.device)]
    for device, findings in groups:
        if len(groups) > _DEVICES_IN_FULL and (well := [each for each in findings if each.result == OK]):
            rows.append([device, count(len(well), "check"), (OK, "green"), ""])
            device, findings = "", [each for each in findings if each.result != OK]
        for index, each in enumerate(findings):
            rows.append(
                ["" if index else device, each.check, (each.result, _RESULTS[each.result]), printable(each.found)]
            )
            rows += [["", "", "", (printable(f"Fix: {each.fix}"), "bold")]] if each.fix else []
    _table(console, rows, ["Device", "Check", "Result", "Found"])
    console.print(f"\n{diagnosis.rows()[0]}.")


def show_data(console: Console, found: dict[str, Any]) -> None:
    shape = f" ({'x'.join(map(str, found['shape']))})" if found["shape"] else ""
    rows = [["Kind", found["kind"]], ["Rows", f"{found['rows']:,}"]]
    rows.append(["Features", "{:,}{}, from {:g} to {:g}".format(found["features"], shape, *found["feature_range"])])
    if found["target_range"]:
        rows.append(["Targets", "{:,}, from {:g} to {:g}".format(found["targets"], *found["target_range"])])
    _table(console, [*rows, *(["Note", printable(note)] for note in found["notes"]), ["Converted", found["converted"]]])
    if classes := found["classes"]:
        most, shown = max(classes.values()), list(classes.items())[:_CLASSES_SHOWN]
        bars = [
            [printable(name), f"{n:,}", f"{n / found['rows']:.1%}", "█" * round(30 * n / most)] for name, n in shown
        ]
        console.print()
        _table(console, bars, ["Class", "Rows", "Share", ""], right=(1, 2))
        if len(classes) > len(shown):
            console.print(f"and {len(classes) - len(shown):,} more, which --json lists")


def show_result(console: Console, result: RunResult) -> None:
    record = result.record
    rows: list[list[Cell]] = []
    shown = [key for key in scores_in(record["phases"]) if key != "top5"]
    for phase in record["phases"]:
        repeated = f"attempt {phase['attempts']}" if phase.get("attempts", 1) > 1 else ""
        repeated = repeated or (f"ended early, {phase['skipped']:,} skipped" if phase.get("skipped") else "")
        state = repeated if phase["complete"] else "incomplete"
        rows.append(
            [
                (phase["name"], "bold"),
                *_scores(phase, shown),
                f"{phase['seconds']:.2f}",
                (state, "yellow" if phase["complete"] else "red"),
            ]
        )
        if 1 < len(phase["workers"]) <= _WORKERS_SHOWN:
            rows += [[f"  {name}", *_scores(each, shown), "", ""] for name, each in phase["workers"].items()]
        rows += [[f"  {name} (vote)", *_scores(vote, shown), "", ""] for name, vote in phase.get("votes", {}).items()]
    if rows:
        console.print()
        header = ["Phase", "Sent", "Done", "Lost", *(SCORES[key] for key in shown), "Seconds", ""]
        _table(console, rows, header, right=range(1, len(header) - 1))
    _show_training(console, record["phases"])
    routers = [
        [name, f"{each['messages']:,}", f"{each['batches']:,}", size(each["bytes"])]
        for name, each in record["routers"].items()
    ]
    if routers:
        console.print()
        _table(console, routers, ["Router", "Messages", "Batches", "Bytes"], right=(1, 2, 3))
    console.print()
    for name, group in (each for each in record["groups"].items() if each[1]["rounds"]):
        dropped = f", {count(group['dropped'], 'update')} dropped" if group["dropped"] else ""
        console.print(f"Group {name}: {count(group['rounds'], 'round')}{dropped}")
    kept = "Results" if result.ok else "Partial results"
    console.print(f"{kept} are in {result.folder}, and `deploy report` makes a page of them.")


def _show_training(console: Console, phases: list[dict[str, Any]]) -> None:
    latest = [(f"{each['name']}: {team}", curve[-1]) for each in phases for team, curve in each["validation"].items()]
    if latest:
        titles = SCORES | {"iteration": "Iteration", "accuracy": "Top-1"}
        shown = ["iteration", *scores_in([figures for _, figures in latest])]
        rows = [[name, *_scores(figures, shown)[3:]] for name, figures in latest[:_WORKERS_SHOWN]]
        console.print()
        _table(console, rows, ["Last validation", *(titles[key] for key in shown)], right=range(1, len(shown) + 1))
    if counters := [
        [each["name"], printable(key), figure(x)] for each in phases for key, x in each["counters"].items()
    ]:
        console.print()
        _table(console, counters, ["Phase", "Counter", "Value"], right=(2,))


def _scores(part: dict[str, Any], shown: list[str]) -> list[Cell]:
    figures = ["-" if part.get(key) is None else figure(part[key]) for key in shown]
    if "batches" not in part:
        return ["", "", "", *figures]
    sent, done, lost = (part["batches"][key] for key in ("sent", "done", "lost"))
    return [f"{sent:,}", f"{done:,}", (f"{lost:,}", "red" if lost else ""), *figures]
