"""Data and results as tables."""

from typing import TYPE_CHECKING

from rich.console import Console

from orchestrator.cli.printable import printable
from orchestrator.cli.tables import Cell, print_table
from orchestrator.protocol.filenames import own_scores_file
from orchestrator.protocol.record import SCORE_KINDS, SPREAD_TITLES, Batches, PhaseRecord, RunRecord, Scores
from orchestrator.results.figures import absences, scores_in, settings_text
from orchestrator.results.privacy.spending import privacy_sentences
from orchestrator.results.record import JOB_FILES_FOLDER, RunResult
from orchestrator.wording import count, figure, size

if TYPE_CHECKING:
    from orchestrator.api.describe import DataDescription
    from orchestrator.runs.listing import RunSummary

_WORKERS_SHOWN = 12
_CLASSES_SHOWN = 40
_STATE_STYLES = {"running": "cyan", "complete": "green", "stopped": "yellow", "failed": "red", "unknown": ""}


def show_data(console: Console, found: "DataDescription") -> None:
    shape = f" ({'x'.join(map(str, found['shape']))})" if found["shape"] else ""
    rows = [["Kind", found["kind"]], ["Rows", f"{found['rows']:,}"]]
    rows.append(["Features", "{:,}{}, from {:g} to {:g}".format(found["features"], shape, *found["feature_range"])])
    if found["target_range"]:
        rows.append(["Targets", "{:,}, from {:g} to {:g}".format(found["targets"], *found["target_range"])])
    print_table(
        console, [*rows, *(["Note", printable(note)] for note in found["notes"]), ["Converted", found["converted"]]]
    )
    if classes := found["classes"]:
        most = max(classes.values())
        shown = list(classes.items())[:_CLASSES_SHOWN]
        bars = [
            [printable(name), f"{n:,}", f"{n / found['rows']:.1%}", "█" * round(30 * n / most)] for name, n in shown
        ]
        console.print()
        print_table(console, bars, ["Class", "Rows", "Share", ""], right=(1, 2))
        if len(classes) > len(shown):
            console.print(f"and {len(classes) - len(shown):,} more, which --json lists")


def show_runs(console: Console, runs: list["RunSummary"]) -> None:
    if not runs:
        console.print("There is no run yet. Start one with `deploy run`.")
        return
    rows: list[list[Cell]] = []
    for run in runs:
        state = f"running {run.phase}" if run.state == "running" and run.phase else run.state
        scores = [f"{key} {figure(value)}" for key, value in list(run.scores.items())[:2]]
        cells = [f"{run.seconds:,.1f}", "yes" if run.collected else "no", ", ".join(scores)]
        rows.append(
            [
                printable(run.run),
                (printable(state), _STATE_STYLES[run.state]),
                *cells,
                printable(settings_text(run.settings)),
            ]
        )
    print_table(console, rows, ["Run", "State", "Seconds", "Collected", "Scores", "Set"], right=(2,))
    if any(not run.collected and run.state != "unknown" for run in runs):
        console.print("`deploy run --attach` follows the latest run, and collects it and any that nobody has.")


def show_result(console: Console, result: RunResult) -> None:
    record = result.typed
    _show_phases(console, record.phases)
    _show_validations(console, record.phases)
    _show_own_scores(console, record.phases)
    _show_counters(console, record.phases)
    routers = [[name, f"{x.messages:,}", f"{x.batches:,}", size(x.bytes)] for name, x in record.routers.items()]
    if routers:
        console.print()
        print_table(console, routers, ["Router", "Messages", "Batches", "Bytes"], right=(1, 2, 3))
    console.print()
    _show_groups(console, record)
    if files := result.files:
        total = size(sum(file.stat().st_size for file in files))
        console.print(f"The job wrote {count(len(files), 'file')}, {total}: see {result.folder / JOB_FILES_FOLDER}.")
    kept = "Results" if result.ok else "Partial results"
    console.print(f"{kept} are in {result.folder}, and `deploy report` makes a page of them.")


def _show_phases(console: Console, phases: list[PhaseRecord]) -> None:
    keys = [key for key in scores_in(phases) if key != "top5"]
    rows: list[list[Cell]] = []
    for phase in phases:
        cells = [*_batches(phase.batches), *_scores(phase, keys)]
        rows.append([(phase.name, "bold"), *cells, f"{phase.seconds:.2f}", _remark(phase)])
        if 1 < len(phase.workers) <= _WORKERS_SHOWN:
            for name, worker in phase.workers.items():
                rows.append([f"  {name}", *_batches(worker.batches), *_scores(worker, keys), "", ""])
        for name, vote in phase.votes.items():
            rows.append([f"  {name} (vote)", "", "", "", *_scores(vote, keys), "", ""])
    if rows:
        console.print()
        header = ["Phase", "Sent", "Done", "Lost", *(SCORE_KINDS[key].title for key in keys), "Seconds", ""]
        print_table(console, rows, header, right=range(1, len(header) - 1))


def _remark(phase: PhaseRecord) -> Cell:
    if not phase.complete:
        return "incomplete", "red"
    if phase.attempts > 1:
        return f"attempt {phase.attempts}", "yellow"
    if phase.skipped and not phase.absent and not any(group.missed for group in phase.groups.values()):
        return f"ended early, {phase.skipped:,} skipped", "yellow"
    return (f"{phase.skipped:,} skipped", "yellow") if phase.skipped else ""


def _show_validations(console: Console, phases: list[PhaseRecord]) -> None:
    kept = {
        f"{phase.name}: {team}": phase.kept_validation(team) or validations[-1]
        for phase in phases
        for team, validations in phase.validation.items()
    }
    if kept:
        keys = scores_in(list(kept.values()))
        has_rounds = any(validation.round for validation in kept.values())
        header = ["Validation", "Iteration", *(["Round"] if has_rounds else [])]
        header += ["Top-1" if key == "accuracy" else SCORE_KINDS[key].title for key in keys]
        rows: list[list[Cell]] = []
        for name, validation in list(kept.items())[:_WORKERS_SHOWN]:
            steps = [validation.iteration, validation.round] if has_rounds else [validation.iteration]
            rows.append([name, *map(_number, steps), *_scores(validation, keys)])
        console.print()
        print_table(console, rows, header, right=range(1, len(header)))
    for phase in phases:
        for team, best in list(phase.best.items())[:_WORKERS_SHOWN]:
            console.print(f"{phase.name}: {team} keeps its best weights, from iteration {best.iteration:,}")
        if phase.best:
            console.print(f"{phase.name}: the phase's own loss and scores are those of its last epoch")


def _show_own_scores(console: Console, phases: list[PhaseRecord]) -> None:
    figures = ["mean", "weighted_mean", "deviation", "min", "p10", "median", "p90"]
    header = ["On own rows", *(SPREAD_TITLES[each] for each in figures)]
    for phase in phases:
        for name, group in phase.groups.items():
            if own := group.own_rows:
                rows = [
                    [SCORE_KINDS[key].title, *(figure(getattr(spread, each)) for each in figures)]
                    for key, spread in own.scores.items()
                    if key != "top5"
                ]
                console.print()
                print_table(console, rows, header, right=range(1, len(header)))
                scored = f"{count(own.participants, 'participant')} of {name} scored {count(own.samples, 'row')}"
                console.print(f"{phase.name}: {scored}, see {own_scores_file(phase.name, name)}")
    for name in dict.fromkeys(name for phase in phases if phase.batches.done for name in phase.personal):
        console.print(f"{name} has personal tensors: each row was scored with those of the participant that got it")


def _show_counters(console: Console, phases: list[PhaseRecord]) -> None:
    rows = [[phase.name, printable(name), figure(value)] for phase in phases for name, value in phase.counters.items()]
    if rows:
        console.print()
        print_table(console, rows, ["Phase", "Counter", "Value"], right=(2,))


def _show_groups(console: Console, record: RunRecord) -> None:
    for name, group in record.groups.items():
        facts = [count(group.rounds, "round")]
        if group.dropped:
            facts.append(f"{count(group.dropped, 'update')} dropped")
        if group.bytes_up or group.bytes_down:
            facts.append(f"{size(group.bytes_up)} up, {size(group.bytes_down)} down")
        if group.rounds:
            console.print(f"Group {name}: {', '.join(facts)}")
    for sentence in privacy_sentences(record):
        console.print(sentence)
    for phase in record.phases:
        sentences = absences(phase)
        for sentence in sentences[:_WORKERS_SHOWN]:
            console.print(f"{phase.name}: {sentence}", style="yellow")
        if len(sentences) > _WORKERS_SHOWN:
            console.print(f"{phase.name}: and {len(sentences) - _WORKERS_SHOWN:,} more, which the report lists")


def _batches(batches: Batches) -> list[Cell]:
    return [f"{batches.sent:,}", f"{batches.done:,}", (f"{batches.lost:,}", "red" if batches.lost else "")]


def _scores(part: Scores, keys: list[str]) -> list[Cell]:
    return [_number(part.scores().get(key)) for key in keys]


def _number(value: float | None) -> str:
    return "-" if value is None else figure(value)
