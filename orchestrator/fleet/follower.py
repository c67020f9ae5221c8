"""Follow a run, and copy its results to the operator's machine as they appear."""

from typing import Any

from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.usage import measure_usage
from orchestrator.formats.topology import API_SERVER
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult

_UNFINISHED: dict[str, Any] = {"loss": None, "accuracy": None, "workers": {}, "complete": False}


class Follower:
    def __init__(self, name: str, api: ApiServer, fleet: Fleet, folder: RunFolder, events: Events) -> None:
        self._name, self._api, self._folder, self._events = name, api, folder, events
        self._report: dict[str, Any] = {"version": 0, "phase": None, "notices": [], "seconds": 0, "age": 0}
        self._record: dict[str, Any] = {"run": name, "phases": [], "routers": {}, "groups": {}}
        self._fleet, self._interrupted = fleet, False
        self._timeline: list[dict[str, Any]] = []
        self._fetched = 0

    def follow(self) -> RunResult:
        """Ctrl-C stops the run. However it ends, what is known of it is saved."""
        try:
            try:
                error = self._until_over()
            except KeyboardInterrupt:
                self._events.step("Stopping the run")
                self._interrupted = True
                self._api.reconnect()  # the interrupt left a request half done
                self._api.call("cancel", run=self._name)
                error = self._until_over()
        except Unreachable as lost:
            error = f"{self._api.device}: {lost}\n  The run may be going on: pick it up with `deploy run --attach`."
        except DeployError as failure:
            error = f"the run was lost on {self._api.device}: {failure}"
        phases = self._record["phases"] + ([self._report["phase"] | _UNFINISHED] if self._report["phase"] else [])
        outcome = {"ok": error is None, "error": error, "interrupted": self._interrupted and error is not None}
        ending = {"phases": phases, "notices": self._report["notices"], "seconds": self._report["seconds"]}
        return self._folder.finish(outcome | self._record | ending | self._usage())

    def _usage(self) -> dict[str, Any]:
        """A router's restart disturbs nobody, so only its device can tell of it."""
        entities, events = measure_usage(self._fleet), list(self._timeline)
        for name, usage in entities.items():
            seconds = round(self._report["age"] - usage.pop("age"), 3)
            if usage["restarts"] and 0 <= seconds <= self._report["seconds"]:
                events.append(
                    {"seconds": seconds, "kind": "fault", "subject": name, "text": f"{name} was started again"}
                )
        return {"entities": entities, "timeline": sorted(events, key=lambda event: event["seconds"])}

    def _collect(self, files: list[tuple[str, str | None]]) -> None:
        replaced = {old for _, old in files if old}
        for name, _ in files:
            if name not in replaced:
                self._folder.store(name, self._api.read(self._name, name))
        for name in replaced:
            self._folder.remove(name)
        self._fetched += len(files)

    def _until_over(self) -> str | None:
        silent = f"no answer from {self._api.device}, where the API server is; waiting"
        self._api.connection.on_silence = lambda: self._events.warning(silent)
        while True:
            known = {
                "version": self._report["version"],
                "files": self._fetched,
                "events": len(self._timeline),
                "phases": len(self._record["phases"]) if self._report["version"] else -1,
            }
            report = self._api.call("follow", run=self._name, seconds=0.5, **known)
            if report is None:
                raise DeployError(f"{API_SERVER} died and was restarted. See `deploy logs -e {API_SERVER}`.")
            for notice in report["notices"][len(self._report["notices"]) :]:
                self._events.warning(notice)
            self._collect(report["files"])
            self._timeline += report["events"]
            # A phase counts as complete only once its weights are here.
            self._report, self._record = report, report["record"] or self._record
            if report["record"]:
                self._folder.note(self._record)
            self._events.phases([*self._record["phases"], *filter(None, [report["phase"]])])
            if report["over"]:
                return str(report["error"]) if report["error"] else None
