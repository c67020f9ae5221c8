"""One run as the API server sees it: what the main server has reported, kept for whichever operator asks."""

import base64
import logging
import threading
import traceback
from pathlib import Path
from typing import Any

from orchestrator.formats.filenames import RUNS_FOLDER
from orchestrator.formats.flow import read_exp
from orchestrator.formats.topology import MAIN_SERVER
from orchestrator.runtime.coordination.timeline import Timeline
from orchestrator.runtime.coordination.watch import Restarted, Watch
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.links.endpoint import Endpoint


class Relay:
    def __init__(
        self, endpoint: Endpoint, name: str, request: dict[str, Any], inputs: dict[str, str], about: dict[str, Any]
    ) -> None:
        self.name, self._about = name, about
        self.is_over, self._seconds = False, 0.0
        self._error: str | None = None
        self._record: dict[str, Any] = {"phases": [], "routers": {}, "groups": {}} | (request["record"] or {})
        self._phase: dict[str, Any] | None = None  # the one in progress
        self._notices: list[str] = []
        self._timeline = Timeline()
        self._files: list[tuple[str, str | None]] = []  # in order, each with the one that it replaces
        self._tidied = 0
        self._version, self._changed = 1, threading.Condition()
        patience = read_exp(request["exp"]).patience
        self._talk = endpoint.lead({MAIN_SERVER: ""}, patience)
        self._talk.watch = Watch(self._talk, {MAIN_SERVER: "the main server"}, patience, self._notice).check
        threading.Thread(target=self._relay, args=(request, inputs), daemon=True).start()

    def follow(self, version: int, phases: int, files: int, events: int, seconds: float) -> dict[str, Any]:
        """Waits for news since `version`. The record comes only if it has other than `phases` phases."""
        with self._changed:
            # Only now is the operator sure not to be reading one of them.
            for replaced in filter(None, (replaced for _, replaced in self._files[self._tidied : files])):
                Path(RUNS_FOLDER, self.name, replaced).unlink(missing_ok=True)
            self._tidied = max(self._tidied, files)
            self._changed.wait_for(lambda: self._version != version, seconds)
            return {
                "version": self._version,
                "record": self._about | self._record if phases != len(self._record["phases"]) else None,
                "phase": self._phase,
                "events": self._timeline.events[events:],
                "seconds": self._seconds or self._timeline.seconds,
                "age": self._timeline.seconds,
                "notices": list(self._notices),
                "files": self._files[files:],
                "over": self.is_over,
                "error": self._error,
            }

    def cancel(self) -> None:
        self._talk.send(MAIN_SERVER, "cancel")

    def _notice(self, text: str) -> None:
        with self._changed:
            self._notices.append(text)
            self._timeline.add("fault", "", text)
            self._announce()

    def _announce(self) -> None:
        self._version += 1
        self._changed.notify_all()

    def _relay(self, request: dict[str, Any], inputs: dict[str, str]) -> None:
        logging.info("run %s starts", self.name)
        try:
            for name, content in inputs.items():
                self._store(name, base64.b64decode(content))
            self._talk.roll_call()
            self._talk.send(MAIN_SERVER, "run", **request)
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
        logging.info("run %s %s", self.name, f"failed: {error}" if error else "is complete")
        with self._changed:
            self.is_over, self._error, self._seconds = True, error, self._timeline.seconds
            if error:
                self._timeline.add("fault", "", error.splitlines()[0])
            self._announce()

    def _store(self, name: str, content: bytes | bytearray, replaces: str | None = None) -> None:
        path = Path(RUNS_FOLDER, self.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_bytes(content)
        draft.replace(path)
        with self._changed:
            self._files.append((name, replaces))
            self._announce()

    def _gather(self) -> str | None:
        while True:
            _, fields, payload = self._talk.take("event")
            self._talk.check()
            if fields["event"] == "end":
                return str(fields["error"]) if fields["error"] else None
            if fields["event"] == "file":
                self._store(fields["name"], payload, fields["replaces"])
                if (path := Path(fields["name"])).parts[0] == "checkpoints" and path.stem.isdecimal():
                    self._timeline.add("checkpoint", path.parent.name, f"at iteration {int(path.stem)}")
            elif fields["event"] == "phase":
                self._timeline.start_phase(fields["name"])
            elif fields["event"] == "notice":
                self._notice(fields["text"])
            else:
                with self._changed:
                    self._timeline.note_dropped(fields.get("dropped", {}))
                    self._record, self._phase = fields.get("record", self._record), fields.get("phase")
                    self._announce()
