"""Data and results as tables."""

from typing import Any

from rich.console import Console

from orchestrator.cli.tables import Cell, print_table
from orchestrator.cli.terminal import printable
from orchestrator.results.figures import SCORES, scores_in
from orchestrator.results.record import RunResult
from orchestrator.wording import count, figure, size

_WORKERS_SHOWN, _CLASSES_SHOWN = 12, 40


def show_data(console: Console, found: dict[str, Any]) -> None:
    shape = f" ({'x'.join(map(str, found['shape']))})" if found["shape"] else ""
    rows = [["Kind", found["kind"]], ["Rows", f"{found['rows']:,}"]]
    rows.append(["Features", "{:,}{}, from {:g} to {:g}".format(found["features"], shape, *found["feature_range"])])
    if found["target_range"]:
        rows.append(["Targets", "{:,}, from {:g} to {:g}".format(found["targets"], *found["target_range"])])
    print_table(
        console, [*rows, *(["Note", printable(note)] for note in found["notes"]), ["Converted", found["converted"]]]
    )
    if classes := found["classes"]:
        most, shown = max(classes.values()), list(classes.items())[:_CLASSES_SHOWN]
        bars = [
            [printable(name), f"{n:,}", f"{n / found['rows']:.1%}", "█" * round(30 * n / most)] for name, n in shown
        ]
        console.print()
        print_table(console, bars, ["Class", "Rows", "Share", ""], right=(1, 2))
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
        print_table(console, rows, header, right=range(1, len(header) - 1))
    _show_training(console, record["phases"])
    routers = [
        [name, f"{each['messages']:,}", f"{each['batches']:,}", size(each["bytes"])]
        for name, each in record["routers"].items()
    ]
    if routers:
        console.print()
        print_table(console, routers, ["Router", "Messages", "Batches", "Bytes"], right=(1, 2, 3))
    console.print()
    for name, group in (each for each in record["groups"].items() if each[1]["rounds"]):
        dropped = f", {count(group['dropped'], 'update')} dropped" if group["dropped"] else ""
        console.print(f"Group {name}: {count(group['rounds'], 'round')}{dropped}")
    kept = "Results" if result.ok else "Partial results"
    console.print(f"{kept} are in {result.folder}, and `deploy report` makes a page of them.")


def _show_training(console: Console, phases: list[dict[str, Any]]) -> None:
    latest = [
        (f"{each['name']}: {team}", _of_saved_weights(each, team)) for each in phases for team in each["validation"]
    ]
    if latest:
        titles = SCORES | {"iteration": "Iteration", "accuracy": "Top-1"}
        shown = ["iteration", *scores_in([figures for _, figures in latest])]
        rows = [[name, *_scores(figures, shown)[3:]] for name, figures in latest[:_WORKERS_SHOWN]]
        console.print()
        print_table(console, rows, ["Validation", *(titles[key] for key in shown)], right=range(1, len(shown) + 1))
    for phase in phases:
        for team, best in list(phase.get("best", {}).items())[:_WORKERS_SHOWN]:
            console.print(f"{phase['name']}: {team} keeps its best weights, from iteration {best['iteration']:,}")
        if phase.get("best"):
            console.print(f"{phase['name']}: the phase's own loss and scores are those of its last epoch")
    if counters := [
        [each["name"], printable(key), figure(x)] for each in phases for key, x in each["counters"].items()
    ]:
        console.print()
        print_table(console, counters, ["Phase", "Counter", "Value"], right=(2,))


def _of_saved_weights(phase: dict[str, Any], team: str) -> dict[str, Any]:
    """The validation of the weights that the team ended with."""
    curve, best = phase["validation"][team], phase.get("best", {}).get(team, {})
    return dict(next((each for each in curve if each["iteration"] == best.get("iteration")), curve[-1]))


def _scores(part: dict[str, Any], shown: list[str]) -> list[Cell]:
    figures = ["-" if part.get(key) is None else figure(part[key]) for key in shown]
    if "batches" not in part:
        return ["", "", "", *figures]
    sent, done, lost = (part["batches"][key] for key in ("sent", "done", "lost"))
    return [f"{sent:,}", f"{done:,}", (f"{lost:,}", "red" if lost else ""), *figures]
