"""Run a sweep's trials one after another, on a cluster that is up."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.api.following import Following
from orchestrator.api.running import RunStarter, can_spare
from orchestrator.api.selection import Selection
from orchestrator.api.trial_checks import Check, PlannedTrial, Select, TrialChecks
from orchestrator.errors import Code, DeployError, Interrupted, UsageError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.status import warn_of_expiry
from orchestrator.fleet.locking import Claim
from orchestrator.protocol.env_values import hide_values
from orchestrator.results.record import RunResult
from orchestrator.results.study.finding import SWEEP_FILE, SWEEPS_FOLDER
from orchestrator.results.study.sweep_file import SweepFile, Trial, result_of
from orchestrator.results.study.sweep_result import SweepResult, require_own_tables
from orchestrator.runs.collector import Collector, require_inventory
from orchestrator.runs.start import require_not_busy
from orchestrator.spec.grid import Grid
from orchestrator.spec.overrides import recorded_value
from orchestrator.spec.plain_values import identity
from orchestrator.storage import short_hash
from orchestrator.wording import count

# A trial's own settings may keep it from starting in these ways. Any other failure would meet the next trial too.
_FAULTS_OF_ONE_TRIAL: tuple[Code, ...] = ("not_ready", "data", "usage")
_GO_ON = "The same command goes on from there."


@dataclass(frozen=True)
class SweepOptions:
    out: Path | None
    is_fresh: bool
    wait: float


class Sweeper:
    """The connections stay open from one trial to the next. The devices are locked only while a trial starts."""

    def __init__(
        self,
        grid: Grid,
        options: SweepOptions,
        select: Select,
        check: Check,
        events: Events,
        on_start: Callable[[str], None],
    ) -> None:
        self._grid = grid
        self._options = options
        self._select = select
        self._check = check
        self._events = events
        self._on_start = on_start
        self._first = select(grid.combinations[0])
        self._runs = self._first.runs
        self._folder = options.out or self._runs.parent / SWEEPS_FOLDER / _folder_name(self._first.cluster.name, grid)
        self._file = SweepFile(self._first.cluster.name, "", [])
        self._fleet: Fleet | None = None

    def perform(self) -> SweepResult:
        """It raises until the trials are checked. Whatever stops it after that is part of the result."""
        checks = TrialChecks(self._grid, self._select, self._check, self._events)
        self._events.step(f"Checking {count(len(self._grid.combinations) * self._grid.seed_count, 'trial')}")
        planned = checks.compile_all()
        with self._first.local_state.lock(self._claim(), "sweep.lock"), contextlib.closing(self):
            self._read_folder()
            fleet = self._connect(self._first)
            fleet.unlock()
            warn_of_expiry(fleet, self._events)
            planned = checks.against_cluster(planned, fleet)
            stop = None
            earlier = self._own_run_in_progress(fleet)
            if not earlier:
                require_not_busy(fleet)
            self._write_plan([each.trial for trials in planned for each in trials], earlier)
            try:
                self._catch_up(earlier)
                # Each combination has its first seed before any has its second, so an early table has all its rows.
                self._run_all([each for of_one_seed in zip(*planned, strict=True) for each in of_one_seed])
            except KeyboardInterrupt:
                stop = self._stop_own_run()
            except DeployError as error:
                stop = error
            return SweepResult.write(self._folder, self._file, self._runs, stop)

    def close(self) -> None:
        if self._fleet:
            self._fleet.close()
        self._fleet = None

    def _read_folder(self) -> None:
        require_own_tables(self._folder)
        if not (self._folder / SWEEP_FILE).exists():
            return
        found = SweepFile.load(self._folder)
        if found.cluster != self._file.cluster:
            raise UsageError(f"{self._folder} has a sweep of {found.cluster}. Name another folder with --out.")
        self._file = found

    def _write_plan(self, trials: list[Trial], in_progress: str | None) -> None:
        file = self._file
        if self._options.is_fresh:
            # Under no trial's fingerprint, it is still known as the sweep's own until it has been stopped.
            file.runs = {"abandoned": in_progress} if in_progress else {}
            file.errors = {}
        now = {(identity(each.settings), each.seed): each.fingerprint for each in trials}
        outdated = [
            each
            for each in file.trials
            if each.fingerprint in file.runs
            and now.get((identity(each.settings), each.seed), each.fingerprint) not in file.runs
        ]
        if outdated:
            self._events.warning(
                "the spec, its code or data, the target or deploy itself has changed since this sweep made "
                f"{count(len(outdated), 'run')}. Such runs stay in {self._runs} but do not count, and are made again"
            )
        file.trials = trials
        file.runs_folder = os.path.relpath(self._runs.resolve(), self._folder.resolve())
        file.save(self._folder)

    def _own_run_in_progress(self, fleet: Fleet) -> str | None:
        """One that was started by a process of this sweep."""
        stored = (run for runs in require_inventory(fleet).values() for run in runs)
        return next((run.name for run in stored if run.is_running and run.name in self._file.runs.values()), None)

    def _catch_up(self, in_progress: str | None) -> None:
        """A process that was killed has left a run going, or one that has ended unseen."""
        fleet = self._connect(self._first)
        fleet.unlock()
        following = Following(self._first, fleet, self._events)
        if in_progress and any(self._file.runs.get(each.fingerprint) == in_progress for each in self._file.trials):
            self._events.step(f"Following the run {in_progress}, which this sweep had started")
            _require_own_end(following.follow(following.latest()))
        elif in_progress:
            self._events.step(f"Stopping the run {in_progress}, which no longer counts")
            following.cancel()
        Collector(fleet, self._runs, self._events).collect_earlier(require_inventory(fleet))

    def _run_all(self, planned: list[PlannedTrial]) -> None:
        waiting = [each for each in planned if not self._is_complete(each.trial)]
        done = len(planned) - len(waiting)
        if done:
            self._events.step(f"Already complete: {done:,} of {count(len(planned), 'trial')}. --fresh runs all again")
        for number, each in enumerate(waiting, done + 1):
            self._events.trial(number, len(planned), each.name)
            if error := self._run(each):
                self._events.warning(f"the trial {each.name} failed, and the sweep goes on: {error}")

    def _is_complete(self, trial: Trial) -> bool:
        result = result_of(trial, self._file, self._runs)
        return result is not None and result.ok

    def _run(self, planned: PlannedTrial) -> str | None:
        """Returns why it failed. Raises DeployError if the sweep cannot go on."""
        trial, file = planned.trial, self._file
        chosen = self._select(planned.given)
        checked = self._check(chosen)
        fleet = self._connect(chosen)

        def note(run: str) -> None:
            file.runs[trial.fingerprint] = run
            file.errors.pop(trial.fingerprint, None)
            file.save(self._folder)
            self._on_start(run)

        try:
            run = RunStarter(chosen, fleet, self._events, note).experiment(checked, False)
        except DeployError as error:
            self.close()
            if error.code not in _FAULTS_OF_ONE_TRIAL:
                raise
            file.runs.pop(trial.fingerprint, None)
            file.errors[trial.fingerprint] = hide_values(str(error), chosen.cluster.code.env)
            file.save(self._folder)
            return file.errors[trial.fingerprint]
        result = Following(chosen, fleet, self._events).follow(run)
        _require_own_end(result)
        if result.ok and result.typed.recipe != trial.recipe:
            raise DeployError(
                f"the code or the data has changed while the sweep ran, so the run {result.folder.name} does not "
                "count. Restore that, and the same command goes on. Otherwise it runs those trials again.",
                "out_of_date",
            )
        return result.error

    def _stop_own_run(self) -> DeployError:
        """For a Ctrl-C that came while a run was starting. It has left a request half done, on any connection."""
        self.close()
        try:
            fleet = self._connect(self._first)
            if self._own_run_in_progress(fleet):
                self._events.step("Stopping the run")
                Following(self._first, fleet, self._events).cancel()
        except DeployError as error:
            return Interrupted(f"the sweep was interrupted, and its run may go on until `deploy cancel`: {error}")
        return Interrupted(f"the sweep was interrupted. {_GO_ON}")

    def _connect(self, chosen: Selection) -> Fleet:
        """The devices are locked, and have just been observed."""
        if not (self._fleet and self._fleet.claim_again(self._claim())):
            self.close()
            chosen = self._select(self._grid.combinations[0]) if chosen is self._first else chosen  # for a new target
            self._fleet = chosen.fleet(
                claim=self._claim(), can_spare=lambda names: can_spare(chosen, names)
            ).__enter__()
        self._fleet.serve(chosen.cluster)
        return self._fleet

    def _claim(self) -> Claim:
        return Claim("sweep", self._options.wait, self._events)


def _require_own_end(result: RunResult) -> None:
    """A run that was stopped, from here or by `deploy cancel`, or that is out of reach, stops the sweep."""
    if not result.is_collected:
        raise DeployError(f"{result.error}\n  {_GO_ON}", "interrupted" if result.was_interrupted_here else "run_failed")
    if result.was_interrupted_here:
        raise Interrupted(f"the sweep was interrupted. {_GO_ON}")
    if result.typed.interrupted:
        raise DeployError(f"the run {result.folder.name} was cancelled, so the sweep stops. {_GO_ON}", "run_failed")


def _folder_name(cluster: str, grid: Grid) -> str:
    """The numbers of seeds and of samples are no part of it, so that either can be raised."""
    values = {axis.key: sorted(identity(recorded_value(each)) for each in axis.values) for axis in grid.axes}
    return f"{cluster}-{short_hash([values, grid.sample_seed])[:8]}"
