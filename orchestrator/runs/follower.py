"""Follow a run, and copy its results to the operator's machine as they appear."""

import math
import time
from dataclasses import replace
from typing import Any

from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.usage import MEASURE_SECONDS, OomKill, RunUsage, measure_usage
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult
from orchestrator.results.redaction import redacted_record
from orchestrator.runs.run_copy import RunCopy
from orchestrator.runs.run_store import Cursor, News, Remains, Report, RunStore

GLANCE_SECONDS = 1  # how long a notice waits for the devices to say whether memory ran out
SLACK_SECONDS = 1  # by how much a device's count of a run's seconds may be ahead of the API server's
_UNFINISHED: dict[str, Any] = {"loss": None, "accuracy": None, "workers": {}, "complete": False}
_CUT_SHORT = (
    f"{API_SERVER} died or was stopped, and the run with it. See `deploy logs -e {API_SERVER}`, then go on with "
    "`deploy run --resume`."
)
_NO_RECORD = (
    f"its record was lost when {API_SERVER} stopped, since release 0.1.0 did not store it. Its files are here, with "
    "the weights of each complete phase in checkpoints/. Name one in a model's `weights` to use it."
)


class Follower:
    def __init__(self, name: str, store: RunStore, fleet: Fleet, folder: RunFolder, events: Events) -> None:
        self._name, self._store, self._fleet, self._folder, self._events = name, store, fleet, folder, events
        self._copy = RunCopy(store, name, folder)
        self._report = Report()
        self._record: dict[str, Any] = {"run": name, "cluster": fleet.target.cluster.name, "target": fleet.target.name}
        self._record |= {"phases": [], "routers": {}, "groups": {}}
        self._timeline: list[dict[str, Any]] = []
        self._kills: list[OomKill] = []
        self._version = self._files_heard = 0
        self._interrupted = self._is_cut_short = self._was_whole = False

    def follow(self) -> RunResult:
        """Ctrl-C stops the run. However it ends, what is known of it is saved."""
        device = self._store.device
        try:
            try:
                self._until_over()
            except KeyboardInterrupt:
                self._events.step("Stopping the run")
                self._interrupted = True
                self._store.reconnect()  # the interrupt left a request half done
                self._store.cancel(self._name)
                self._until_over()
        except Unreachable as lost:
            error = f"{device}: {lost}\n  The run may be going on: pick it up with `deploy run --attach`."
            return self._finish(error, is_collected=False)
        except DeployError as failure:
            return self._finish(f"the run was lost on {device}: {failure}", is_collected=False)
        return self._finish(self._report.error, is_collected=True)

    def collect(self, seconds: float) -> RunResult:
        """Copy a run that is over, or will be within `seconds`. Raises DeployError unless the copy is whole."""
        self._until_over(seconds)
        return self._finish(self._report.error, is_collected=True)

    def _until_over(self, seconds: float = math.inf) -> None:
        """The run has deadlines of its own, and so has each request."""
        silent = f"no answer from {self._store.device}, where the API server is; waiting"
        self._store.connection.on_silence = lambda: self._events.warning(silent)
        deadline = time.monotonic() + seconds
        while not self._report.over:
            is_last = time.monotonic() > deadline
            phases = len(self._record["phases"]) if self._version else -1
            heard = self._store.follow(
                self._name, Cursor(self._version, phases, self._files_heard, len(self._timeline))
            )
            if isinstance(heard, News):
                self._take_news(heard)
            else:
                self._take_remains(heard)
            if is_last and not self._report.over:
                raise DeployError(
                    f"it did not end within {seconds:g} s. Follow it with `deploy run --attach`.", "run_in_progress"
                )
        self._copy.require_whole()

    def _take_news(self, news: News) -> None:
        report, has_notices = news.report, self._warn_of(news.report.notices)
        self._copy.update(news.files)
        # A phase counts as complete only once its weights are here.
        if report.record:
            self._folder.note(report.record)
        self._version, self._files_heard = news.version, self._files_heard + len(news.files)
        self._advance(report)
        if has_notices and not report.over:
            self._measure(GLANCE_SECONDS)

    def _take_remains(self, remains: Remains) -> None:
        self._copy.complete(remains)
        saved, heard = remains.report or self._noted(), self._report
        self._warn_of(saved.notices)
        if not remains.report and saved.over and not self._copy.has_changed:
            self._report, self._was_whole = saved, True
            return
        report = replace(saved, events=saved.events[len(self._timeline) :], age=max(saved.age, heard.age))
        if not saved.over:
            self._is_cut_short = True
            if heard.seconds > saved.seconds:  # progress is saved only now and then
                report = replace(heard, record=None, events=[])
            report = replace(report, over=True, error=_CUT_SHORT if remains.report or self._version else _NO_RECORD)
        if report.record:
            self._folder.note(report.record)
        self._advance(report)

    def _noted(self) -> Report:
        """What an earlier follower wrote here, for a run whose device has no record."""
        record = self._folder.record()
        if not record:
            return Report()
        if "timeline" not in record:  # its follower was killed
            return Report(record)
        notices, seconds = record["notices"], record["seconds"]
        return Report(record, None, record["timeline"], notices, seconds, seconds, over=True, error=record["error"])

    def _warn_of(self, notices: list[str]) -> bool:
        new = notices[len(self._report.notices) :]
        for notice in new:
            self._events.warning(notice)
        return bool(new)

    def _advance(self, report: Report) -> None:
        self._timeline += report.events
        self._report, self._record = report, report.record or self._record
        self._events.phases([*self._record["phases"], *filter(None, [report.phase])])

    def _measure(self, seconds: float) -> RunUsage:
        """Only an entity's device can tell that it ran out of memory."""
        usage = measure_usage(self._fleet, self._name, seconds)
        for kill in usage.kills:
            # A run that was cut short may have gone on long after its progress was last saved.
            ended_it = self._is_cut_short and kill.entity == API_SERVER
            if kill not in self._kills and (ended_it or kill.seconds <= self._report.seconds + SLACK_SECONDS):
                self._kills.append(kill)
                self._events.warning(kill.notice)
        return usage

    def _finish(self, error: str | None, is_collected: bool) -> RunResult:
        if self._was_whole:
            result = self._folder.confirm()
        else:
            result = self._folder.finish(self._final_record(error, is_collected))
        if is_collected:
            self._store.mark_collected(self._name)
        return result

    def _final_record(self, error: str | None, is_collected: bool) -> dict[str, Any]:
        report, usage = self._report, self._measure(MEASURE_SECONDS)
        phases = self._record["phases"] + ([report.phase | _UNFINISHED] if report.phase else [])
        if error and self._kills and not self._interrupted:
            error += "".join(f"\n  {notice}" for notice in dict.fromkeys(kill.notice for kill in self._kills))
        notices = report.notices + [kill.notice for kill in self._kills]
        record = self._record | {"phases": phases, "notices": notices, "seconds": report.seconds}
        record |= self._entities_and_timeline(usage)
        interrupted = self._interrupted and error is not None
        outcome = {"ok": error is None, "error": error, "interrupted": interrupted, "collected": is_collected}
        return redacted_record(record | outcome, self._copy.env)

    def _entities_and_timeline(self, usage: RunUsage) -> dict[str, Any]:
        """A router's restart disturbs nobody, so only its device can tell of it."""
        faults = [(kill.seconds, kill.entity, kill.notice) for kill in self._kills]
        entities = self._record.get("entities", {})
        if self._version:  # or the processes may not be those of the run
            entities = usage.entities
            for name, each in entities.items():
                seconds = round(self._report.age - each.pop("age"), 3)
                if each["restarts"] and 0 <= seconds <= self._report.seconds:
                    faults.append((seconds, name, f"{name} was started again"))
        events = [{"seconds": at, "kind": "fault", "subject": name, "text": text} for at, name, text in faults]
        return {"entities": entities, "timeline": sorted(self._timeline + events, key=lambda event: event["seconds"])}
