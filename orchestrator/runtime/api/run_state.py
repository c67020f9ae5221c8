"""One run as the API server sees it: what the main server has reported, kept for any number of followers."""

import logging
import threading
import time
import traceback
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from orchestrator.domain.codec import from_json
from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol import events
from orchestrator.protocol.env_values import hide_values
from orchestrator.protocol.filenames import series_of
from orchestrator.protocol.record_json import part_to_json
from orchestrator.protocol.run_request import CancelRun, RunRequest
from orchestrator.runtime.api.run_files import RunFiles
from orchestrator.runtime.api.timeline import Timeline
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.liveness import Restarted, Watch
from orchestrator.runtime.transport.endpoint import Endpoint

SAVE_SECONDS = 5  # the least time between two saves of mere progress, since the disk may be an SD card


class RunState:
    def __init__(
        self, endpoint: Endpoint, number: int, request: dict[str, Any], about: dict[str, Any], env: Mapping[str, str]
    ) -> None:
        """`number` orders the runs on this device. The values in `env` are kept out of the results."""
        self.name: str = about["run"]
        self._number, self._about, self._env = number, about, env
        self.is_over, self._seconds = False, 0.0
        self._error: str | None = None
        self._record: dict[str, Any] = {"phases": [], "routers": {}, "groups": {}} | (request["record"] or {})
        self._phase: dict[str, Any] | None = None  # the one in progress
        self._notices: list[str] = []
        self._timeline = Timeline()
        self._overwritten: set[str] = set()  # the series in which a file replaces the one before
        self._disk, self._saved = RunFiles(self.name, self._state()), time.monotonic()
        # In order, each with the one that it replaces.
        self._files: list[tuple[str, str | None]] = [(name, None) for name in self._disk.inputs]
        self._version, self._changed = 1, threading.Condition()
        patience = read_exp(request["exp"]).patience
        self._talk = endpoint.lead({MAIN_SERVER: ""}, patience)
        self._talk.watch = Watch(self._talk, {MAIN_SERVER: "the main server"}, patience, self._notice).check
        threading.Thread(target=self._relay, args=(request,), daemon=True).start()

    def follow(self, version: int, phases: int, files: int, events: int, seconds: float) -> dict[str, Any]:
        """Waits for news since `version`. The record comes only if it has other than `phases` phases."""
        with self._changed:
            self._changed.wait_for(lambda: self._version != version or self.is_over, seconds)
            report = self._report(events) | {"version": self._version, "files": self._files[files:]}
            if phases == len(self._record["phases"]):
                report["record"] = None
            return report

    def cancel(self) -> None:
        self._talk.send(MAIN_SERVER, CancelRun())

    def _report(self, known_events: int) -> dict[str, Any]:
        return {
            "record": self._about | self._record,
            "phase": self._phase,
            "events": self._timeline.events[known_events:],
            "seconds": self._seconds or self._timeline.seconds,
            "age": self._timeline.seconds,
            "notices": list(self._notices),
            "over": self.is_over,
            "error": self._error,
        }

    def _state(self) -> dict[str, Any]:
        return {"number": self._number, "overwritten": sorted(self._overwritten), "report": self._report(0)}

    def _save(self) -> None:
        self._disk.save(self._state())
        self._saved = time.monotonic()

    def _notice(self, text: str) -> None:
        text = hide_values(text, self._env)
        with self._changed:
            self._notices.append(text)
            self._timeline.add("fault", "", text)
            self._save()
            self._announce()

    def _announce(self) -> None:
        self._version += 1
        self._changed.notify_all()

    def _relay(self, request: dict[str, Any]) -> None:
        logging.info("run %s starts", self.name)
        try:
            self._talk.roll_call()
            fields = {key: value for key, value in request.items() if key != "record"} | {"earlier": request["record"]}
            self._talk.send(MAIN_SERVER, from_json(RunRequest, fields))
            error = self._gather()
        except Restarted:
            error = f"the main server died, and the run with it. See `deploy logs -e {MAIN_SERVER}`, then run again."
        except RuntimeFault as fault:
            error = str(fault)
        except OSError as failure:
            error = f"the API server cannot store the results: {failure}. Free some space on its device."
        except Exception:
            error = f"the API server failed: {traceback.format_exc()}"
        self._talk.close()
        self._end(error and hide_values(error, self._env))

    def _end(self, error: str | None) -> None:
        with self._changed:
            self.is_over, self._error, self._seconds = True, error, self._timeline.seconds
            if error:
                self._timeline.add("fault", "", error.splitlines()[0])
            try:
                self._disk.remove_retired(older_than=0)
                self._save()
            except OSError as failure:
                logging.error("the end of run %s was not saved: %s. Collect it now.", self.name, failure)
            self._disk.close()
            self._announce()
        logging.info("run %s %s", self.name, f"failed: {error}" if error else "is complete")

    def _gather(self) -> str | None:
        while True:
            received = self._talk.take(events.Event)
            event = received.message
            self._talk.check()
            self._disk.remove_retired()
            if isinstance(event, events.RunEnded):
                return event.error
            if isinstance(event, events.FileStored):
                self._store(event.name, received.payload, event.replaces)
            elif isinstance(event, events.PhaseStarted):
                self._timeline.start_phase(event.name)
            elif isinstance(event, events.Noticed):
                self._notice(event.text)
            elif isinstance(event, events.PhaseProgressed):
                self._note_progress({"phase": part_to_json(event.progress), "dropped": event.dropped})
            elif isinstance(event, events.PhaseEnded):
                self._note_progress({"record": self._record_with(event)})

    def _record_with(self, ended: events.PhaseEnded) -> dict[str, Any]:
        phases = [*self._record["phases"], part_to_json(ended.record)]
        groups: dict[str, dict[str, int]] = {}
        for phase in phases:
            for name, group in phase["groups"].items():
                totals = groups.setdefault(name, {"rounds": 0, "dropped": 0})
                groups[name] = {key: total + group[key] for key, total in totals.items()}
        routers = {name: part_to_json(each) for name, each in ended.routers.items()}
        return {"phases": phases, "groups": groups, "routers": routers, "links": list(map(part_to_json, ended.links))}

    def _store(self, name: str, content: bytes | bytearray, replaces: str | None) -> None:
        path = PurePosixPath(name)
        self._disk.store(name, content)
        with self._changed:
            self._files.append((name, replaces))
            if path.parts[0] == "checkpoints" and path.stem.isdecimal():
                self._timeline.add("checkpoint", path.parent.name, f"at iteration {int(path.stem)}")
            is_first_overwrite = False
            if replaces and replaces != name:
                self._disk.retire(replaces)
                is_first_overwrite = series_of(replaces) not in self._overwritten
                self._overwritten.add(series_of(replaces))
            if is_first_overwrite or time.monotonic() - self._saved > SAVE_SECONDS:
                self._save()
            self._announce()

    def _note_progress(self, fields: dict[str, Any]) -> None:
        with self._changed:
            is_milestone = "record" in fields or self._phase is None
            self._timeline.note_dropped(fields.get("dropped", {}))
            self._record, self._phase = fields.get("record", self._record), fields.get("phase")
            if is_milestone:
                self._save()
            self._announce()
