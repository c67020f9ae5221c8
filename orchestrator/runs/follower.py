"""Follow a run, and copy its results to the operator's machine as they appear."""

import math
import time
from dataclasses import replace

from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.usage import MEASURE_SECONDS, OomKill, RunUsage, measure_usage
from orchestrator.protocol import events as run_events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.record import EntityUsage, RunAbout, TimelineEntry
from orchestrator.protocol.record_json import RecordJson, part_to_json
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult
from orchestrator.results.redaction import redacted_record
from orchestrator.results.tensorboard import load_writer
from orchestrator.runs.news import FirstReleaseRun, News, Remains, hear
from orchestrator.runs.record_fold import DeviceFindings, RecordFold
from orchestrator.runs.run_copy import RunCopy
from orchestrator.runs.run_store import RunStore

GLANCE_SECONDS = 1  # how long a notice waits for the devices to say whether memory ran out
SLACK_SECONDS = 1  # by how much a device's count of a run's seconds may be ahead of the API server's
CUT_SHORT = (
    f"{API_SERVER} died or was stopped, and the run with it. See `deploy logs -e {API_SERVER}`, then go on with "
    "`deploy run --resume`."
)
NO_RECORD = (
    f"its record was lost when {API_SERVER} stopped, since release 0.1.0 did not store it. Its files are here, with "
    "the weights of each complete phase in checkpoints/. Name one in a model's `weights` to use it."
)


class StillRunning(DeployError):
    def __init__(self, seconds: float) -> None:
        message = f"the run did not end within {seconds:g} s. Follow it with `deploy run --attach`."
        super().__init__(message, "run_in_progress")


class Follower:
    def __init__(self, name: str, store: RunStore, fleet: Fleet, folder: RunFolder, events: Events) -> None:
        self._name = name
        self._store = store
        self._fleet = fleet
        self._folder = folder
        self._events = events
        self._copy = RunCopy(store, name, folder)
        self._fold = RecordFold(RunAbout(run=name, cluster=fleet.target.cluster.name, target=fleet.target.name))
        self._ended_phases: list[RecordJson] = []  # as `Events.phases` hears them
        self._kills: list[OomKill] = []
        self._age: float | None = None  # of the run, once the API server itself has been heard
        self._is_cut_short = False
        self._was_whole = False  # whether the folder already had all of a run of release 0.1.0

    def follow(self) -> RunResult:
        """As `wait`, but Ctrl-C stops the run."""
        try:
            load_writer()
            return self.wait()
        except KeyboardInterrupt:
            self._events.step("Stopping the run")
            self._fold.note_cancel()
        try:
            self._store.reconnect()  # the interrupt left a request half done
        except DeployError as failure:
            return replace(self._give_up(failure), was_interrupted_here=True)
        self._store.cancel(self._name)
        return replace(self.wait(), was_interrupted_here=True)

    def wait(self, seconds: float = math.inf) -> RunResult:
        """However the run ends, what is known of it is saved. Raises StillRunning if it outlasts `seconds`."""
        try:
            self._until_over(seconds)
        except StillRunning:
            raise
        except DeployError as failure:
            return self._give_up(failure)
        return self._finish(is_collected=True)

    def collect(self, seconds: float) -> RunResult:
        """Copy a run that is over, or will be within `seconds`. Raises DeployError unless the copy is whole."""
        self._until_over(seconds)
        return self._finish(is_collected=True)

    def _until_over(self, seconds: float) -> None:
        """The run has deadlines of its own, and so has each request."""
        silent = f"no answer from {self._store.device}, where the API server is; waiting"
        self._store.connection.on_silence = lambda: self._events.warning(silent)
        deadline = time.monotonic() + seconds
        while not self._fold.is_over:
            is_last = time.monotonic() > deadline
            heard = hear(self._store, self._name, self._fold.last_number)
            if isinstance(heard, News):
                self._take_news(heard)
            elif isinstance(heard, Remains):
                self._take_remains(heard)
            elif not heard.is_running:
                self._take_first_release(heard)
            if is_last and not self._fold.is_over:
                raise StillRunning(seconds)
        self._copy.require_whole()

    def _take_news(self, news: News) -> None:
        has_notices = self._warn_of(news.events)
        self._copy.update(news.events)
        self._age = news.age
        self._advance(news.events)
        self._fold.note_age(news.age)
        if has_notices and not self._fold.is_over:
            self._measure(GLANCE_SECONDS)

    def _take_remains(self, remains: Remains) -> None:
        self._warn_of(remains.events)
        self._copy.complete(remains.files, remains.events)
        self._advance(remains.events)
        if not self._fold.is_over:
            self._is_cut_short = True
            self._fold.end(CUT_SHORT)

    def _take_first_release(self, run: FirstReleaseRun) -> None:
        """Its record is in its API server's memory, or here from an earlier follower, or lost."""
        self._copy.complete(run.files, [])
        noted = self._folder.result()
        if run.record:
            self._fold.adopt(run.record)
        elif noted and "timeline" in noted.record:  # its follower saw the end
            self._fold.adopt(noted.typed)
            self._was_whole = not self._copy.has_changed
        else:
            self._fold.adopt(replace(noted.typed if noted else self._fold.record, error=NO_RECORD))

    def _warn_of(self, batch: list[LoggedEvent]) -> bool:
        notices = [each.event.text for each in batch if isinstance(each.event, run_events.Noticed)]
        for notice in notices:
            self._events.warning(notice)
        return bool(notices)

    def _advance(self, batch: list[LoggedEvent]) -> None:
        """It comes after the copying, since a phase counts as complete only once its weights are here."""
        for logged in batch:
            self._fold.add(logged)
        if any(isinstance(each.event, run_events.RunStarted | run_events.PhaseEnded) for each in batch):
            self._folder.note(self._fold.record)
            self._ended_phases = [part_to_json(phase) for phase in self._fold.record.phases]
        in_progress = [part_to_json(self._fold.progress)] if self._fold.progress else []
        self._events.phases(self._ended_phases + in_progress)

    def _give_up(self, failure: DeployError) -> RunResult:
        device = self._store.device
        if isinstance(failure, Unreachable):
            self._fold.end(f"{device}: {failure}\n  The run may be going on: pick it up with `deploy run --attach`.")
        else:
            self._fold.end(f"the run was lost on {device}: {failure}")
        return self._finish(is_collected=False)

    def _finish(self, is_collected: bool) -> RunResult:
        if self._was_whole:
            result = self._folder.confirm()
        else:
            record = self._fold.final(self._ask_devices(), is_collected=is_collected)
            result = self._folder.finish(redacted_record(record, self._copy.env))
        if is_collected:
            self._store.mark_collected(self._name)
        return result

    def _measure(self, seconds: float) -> RunUsage:
        """Only an entity's device can tell that it ran out of memory."""
        usage = measure_usage(self._fleet, self._name, seconds)
        for kill in usage.kills:
            # A run that was cut short may have gone on long after its progress was last saved.
            ended_it = self._is_cut_short and kill.entity == API_SERVER
            is_within = kill.seconds <= self._fold.record.seconds + SLACK_SECONDS
            if kill not in self._kills and (ended_it or is_within):
                self._kills.append(kill)
                self._events.warning(kill.notice)
        return usage

    def _ask_devices(self) -> DeviceFindings:
        """A router's restart disturbs nobody, so only its device can tell of it."""
        usage = self._measure(MEASURE_SECONDS)
        kills = [TimelineEntry(kill.seconds, "fault", kill.entity, kill.notice) for kill in self._kills]
        if self._age is None:  # the processes may not be those of the run
            return DeviceFindings(kills=kills)
        entities = {}
        restarts = []
        for name, each in usage.entities.items():
            entities[name] = EntityUsage(each["device"], each["cpu_seconds"], each["peak_memory"], each["restarts"])
            started_at = round(self._age - each["age"], 3)
            if each["restarts"] and 0 <= started_at <= self._fold.record.seconds:
                restarts.append(TimelineEntry(started_at, "fault", name, f"{name} was started again"))
        return DeviceFindings(entities, kills, restarts)
