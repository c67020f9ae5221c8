"""Progress and warnings on stderr: live bars on a terminal, occasional plain lines anywhere else."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.text import Text

from orchestrator.cli.printable import printable
from orchestrator.events import Events
from orchestrator.protocol.record_json import RecordJson
from orchestrator.wording import figure, size

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from orchestrator.fleet.plan.plan import Plan

SMALL_TRANSFER = 1 << 20
PLAIN_SECONDS = 5

stdout = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
stderr = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


def show_error(text: str) -> None:
    stderr.print(Text.assemble(("error: ", "bold red"), printable(text)))


def live_figures(phase: RecordJson) -> list[str]:
    notes = [] if phase["loss"] is None else [f"loss {figure(phase['loss'])}"]
    if first_team := next(iter(phase["validation"].values()), None):
        latest = first_team[-1]
        key = next((key for key in ("accuracy", "mae", "loss") if latest.get(key) is not None), None)
        # The last batch comes before the last validation, so a line that looks final may have an earlier one.
        step = "round" if latest.get("round") else "iteration"
        score = f" {key} {figure(latest[key])}" if key else ""
        notes.append(f"validation{score} at {step} {figure(latest[step])}")
    if phase["dropped"]:
        notes.append(f"{phase['dropped']:,} dropped")
    return notes + [f"{name} {figure(value)}" for name, value in list(phase["counters"].items())[:4]]


class Terminal(Events):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asking = threading.Lock()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, float] = {}
        self._target = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._bars:
            self._bars.stop()

    def can_ask(self) -> bool:
        return sys.stdin.isatty() and sys.stderr.isatty()

    def ask(self, question: str, is_secret: bool) -> str | None:
        from orchestrator.cli.prompt import prompt
        from orchestrator.fleet.ssh.secrets import ANSWER_SECONDS

        with self._asking:
            return prompt(printable(question), is_secret, ANSWER_SECONDS) if self.can_ask() else None

    def target(self, description: str) -> None:
        if description != self._target:
            self._target = description
            stderr.print(Text.assemble(("Target: ", "bold"), description))

    def step(self, text: str) -> None:
        stderr.print(printable(text))

    def warning(self, text: str) -> None:
        stderr.print(Text.assemble(("warning: ", "bold yellow"), printable(text)))

    def output(self, device: str, text: str) -> None:
        stderr.print(Text.assemble((f"{device}: ", "cyan"), printable(text)))

    def planned(self, plan: "Plan") -> None:
        from orchestrator.cli.views import show_changes, show_exposures

        show_exposures(stderr, plan)
        show_changes(stderr, plan.changes)

    def transferred(self, label: str, done: int, total: int) -> None:
        if total > SMALL_TRANSFER:
            self._advance(label, done, total, f"{size(done)} of {size(total)}", keep=False)

    def trial(self, number: int, total: int, name: str) -> None:
        with self._lock:  # Its phases have the names of the last one's.
            self._printed.clear()
            while self._bars and self._tasks:
                self._bars.remove_task(self._tasks.popitem()[1])
        stderr.print(Text.assemble((f"Trial {number:,} of {total:,}: ", "bold"), printable(name)))

    def phases(self, phases: list[RecordJson]) -> None:
        for phase in (each for each in phases if each["planned"]):
            done = phase["batches"]["done"]
            planned = phase["planned"] - phase.get("skipped", 0)
            notes = [f"{done:,} of {planned:,} batches", *live_figures(phase)]
            self._advance(phase["name"], done, planned, printable(", ".join(notes)), keep=True)

    def _advance(self, label: str, done: int, total: int, note: str, keep: bool) -> None:
        with self._lock:
            if stderr.is_terminal:
                self._draw(label, done, total, note, visible=keep or done < total)
                return
            now = time.monotonic()
            last = self._printed.setdefault(label, now)
            if now - last > PLAIN_SECONDS or (done == total and last <= now):
                self._printed[label] = float("inf") if done == total else now
                stderr.print(f"{label}: {note}")

    def _draw(self, label: str, done: int, total: int, note: str, visible: bool) -> None:
        if self._bars is None:
            from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

            columns = (
                TextColumn("{task.description}"),
                BarColumn(),
                TextColumn("{task.fields[note]}", markup=False),
                TimeRemainingColumn(),
            )
            self._bars = Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
            self._bars.start()
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(label, total=total, note=note)
        self._bars.update(self._tasks[label], completed=done, total=total, note=note, visible=visible)
