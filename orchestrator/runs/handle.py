"""A handle on a run: any number of threads and processes can follow it, wait for it or stop it."""

import abc
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from orchestrator.errors import DeployError, UsageError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.events import RunEnded
from orchestrator.protocol.record import RunAbout
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult
from orchestrator.runs.collector import require_inventory
from orchestrator.runs.follower import CUT_SHORT, Follower
from orchestrator.runs.jobs import JobFollower, uncollected_job
from orchestrator.runs.news import FirstReleaseRun, Remains, hear
from orchestrator.runs.run_store import RunStore

CANCEL_SECONDS = 60
Connect = Callable[[], AbstractContextManager[Fleet]]


class RunHandle(abc.ABC):
    """It holds no connection. Each call logs in by itself, so the run outlasts the handle and its process."""

    def __init__(self, name: str, runs: Path, connect: Connect, listener: Events) -> None:
        self.name = name
        self.folder = runs / Path(name).name  # where `result` saves it
        self._connect = connect
        self._listener = listener

    def __repr__(self) -> str:
        return f"RunHandle({self.name!r})"

    @abc.abstractmethod
    def events(self, since: int = 0, *, follow: bool = True) -> Iterator[LoggedEvent]:
        """The events with a `number` above `since`, as they come, up to `RunEnded`. Without `follow`, those so far."""

    def result(self, timeout: float = math.inf) -> RunResult:
        """Wait for its end, and save its results. If `timeout` seconds pass first, it raises and the run goes on."""
        if saved := self._saved():
            return saved
        with self._connect() as fleet:
            return self._wait(fleet, timeout)

    def cancel(self) -> RunResult:
        """Stop it, and give its result. A run that is already over stays as it ended."""
        if saved := self._saved():
            return saved
        with self._connect() as fleet:
            result = self._stop(fleet)
        if not result.typed.collected:
            raise DeployError(f"the run {self.name} may not have stopped: {result.error}", "not_stopped")
        return result

    @abc.abstractmethod
    def _wait(self, fleet: Fleet, seconds: float) -> RunResult: ...

    @abc.abstractmethod
    def _stop(self, fleet: Fleet) -> RunResult: ...

    def _saved(self) -> RunResult | None:
        result = RunFolder(self.folder).result()
        return result if result and result.is_collected else None

    def _gone(self) -> DeployError:
        return DeployError(f"the devices no longer have the run {self.name}. `deploy runs` lists those left.", "no_run")


class ExperimentHandle(RunHandle):
    def events(self, since: int = 0, *, follow: bool = True) -> Iterator[LoggedEvent]:
        with self._connect() as fleet:
            store = self._find(fleet)
            while True:
                heard = hear(store, self.name, since, waits=follow)
                if isinstance(heard, FirstReleaseRun):
                    raise UsageError(f"release 0.1.0 started the run {self.name}, and kept no events. Use `result`.")
                yield from heard.events
                if isinstance(heard, Remains):
                    if heard.last and not isinstance(heard.last.event, RunEnded):  # it was cut short
                        yield LoggedEvent(max(since, heard.last.number) + 1, heard.last.seconds, RunEnded(CUT_SHORT))
                    return
                if heard.is_over or not follow:
                    return
                if heard.events:
                    since = heard.events[-1].number

    def _wait(self, fleet: Fleet, seconds: float) -> RunResult:
        return self._follower(fleet, self._find(fleet)).wait(seconds)

    def _stop(self, fleet: Fleet) -> RunResult:
        store = self._find(fleet)
        store.cancel(self.name)
        return self._follower(fleet, store).wait(CANCEL_SECONDS)

    def _follower(self, fleet: Fleet, store: RunStore) -> Follower:
        return Follower(self.name, store, fleet, RunFolder(self.folder), self._listener)

    def _find(self, fleet: Fleet) -> RunStore:
        for store, runs in require_inventory(fleet).items():
            if any(run.name == self.name for run in runs):
                return store
        fleet.require_all(f"the run {self.name} was not found")
        raise self._gone()


class JobHandle(RunHandle):
    def __init__(self, about: RunAbout, runs: Path, connect: Connect, listener: Events) -> None:
        super().__init__(about.run, runs, connect, listener)
        self._about = about

    def events(self, since: int = 0, *, follow: bool = True) -> Iterator[LoggedEvent]:
        raise UsageError("a playbook's job has output, and no events. Read it with `logs(follow=True)`.")

    def _wait(self, fleet: Fleet, seconds: float) -> RunResult:
        return self._note(self._follower(fleet).wait(seconds))

    def _stop(self, fleet: Fleet) -> RunResult:
        return self._note(self._follower(fleet).cancel())

    def _note(self, result: RunResult) -> RunResult:
        self.folder = result.folder  # it is another one if an earlier follower left a part of the output
        return result

    def _follower(self, fleet: Fleet) -> JobFollower:
        fleet.require_all("the job cannot be followed")
        latest = uncollected_job(fleet)
        if latest and latest.run != self.name:
            raise self._gone()
        return JobFollower(self._about, fleet, self.folder.parent, self._listener)
