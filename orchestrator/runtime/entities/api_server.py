"""The API server is the operator's door: it starts a run, keeps its progress and results, and can stop it."""

import base64
import logging
import shutil
import threading
import traceback
from pathlib import Path
from typing import Any

from orchestrator.formats.filenames import RUNS_FOLDER, weights_file
from orchestrator.formats.topology import MAIN_SERVER
from orchestrator.runtime.coordination.scores import score
from orchestrator.runtime.coordination.watch import Watch
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.links.endpoint import Endpoint

KEPT_RUNS = 3


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    desk = Desk(endpoint)
    bring_up(host, endpoint, start=desk.start, follow=desk.follow, cancel=desk.cancel, latest=desk.latest)
    threading.Event().wait()


class Desk:
    """The operations on the control socket."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._run: Relay | None = None

    def latest(self) -> dict[str, Any] | None:
        return {"run": self._run.name, "running": self._run.result is None} if self._run else None

    def start(self, run: str, request: dict[str, Any], inputs: dict[str, str], about: dict[str, Any]) -> bool:
        """`inputs` (files in base64) and `about` are kept with the results, for whichever operator collects them."""
        with self._lock:
            if self._run and self._run.result is None:
                return False
            for old in sorted(Path(RUNS_FOLDER).glob("*"), key=lambda path: path.stat().st_mtime)[: 1 - KEPT_RUNS]:
                shutil.rmtree(old)
            self._run = Relay(self._endpoint, run, request, inputs, about)
            return True

    def follow(self, run: str, version: int, seconds: float) -> dict[str, Any] | None:
        return self._run.follow(version, seconds) if self._run and self._run.name == run else None

    def cancel(self, run: str) -> None:
        if self._run and self._run.name == run:
            self._run.cancel()


class Relay:
    """One run, as the main server reports it."""

    def __init__(
        self, endpoint: Endpoint, name: str, request: dict[str, Any], inputs: dict[str, str], about: dict[str, Any]
    ) -> None:
        self.name, self._about = name, about
        self.result: dict[str, Any] | None = None
        self._record: dict[str, Any] = {"phases": [], "routers": {}, "groups": {}}
        self._phase: dict[str, Any] | None = None
        self._notices: list[str] = []
        self._files: set[str] = set()
        self._version, self._changed = 1, threading.Condition()
        patience = request["exp"]["x_deploy"]["patience"]
        self._talk = endpoint.lead([MAIN_SERVER], patience)
        self._talk.watch = Watch(self._talk, {MAIN_SERVER: "the main server"}, patience, self._notice).check
        threading.Thread(target=self._relay, args=(request, inputs), daemon=True).start()

    def follow(self, version: int, seconds: float) -> dict[str, Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._version != version, seconds)
            return {
                "version": self._version,
                "phases": [_brief(phase) for phase in (*self._record["phases"], self._phase) if phase],
                "notices": list(self._notices),
                "result": self.result,
                "files": sorted(self._files) if self.result else [],
            }

    def cancel(self) -> None:
        self._talk.send(MAIN_SERVER, "cancel")

    def _notice(self, text: str) -> None:
        with self._changed:
            self._notices.append(text)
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
        except RuntimeFault as fault:
            error = str(fault)
        except OSError as failure:
            error = f"the API server cannot store the results: {failure}. Free some space on its device."
        except Exception:
            error = f"the API server failed: {traceback.format_exc()}"
        self._talk.close()
        logging.info("run %s %s", self.name, f"failed: {error}" if error else "is complete")
        with self._changed:
            if self._phase:  # the main server never closed this one
                self._record["phases"].append(self._phase | score([]) | {"workers": {}, "complete": False})
            self._phase = None
            self.result = {"ok": error is None, "error": error, **self._about, **self._record, "notices": self._notices}
            self._announce()

    def _store(self, name: str, content: bytes | bytearray) -> None:
        path = Path(RUNS_FOLDER, self.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_bytes(content)
        draft.replace(path)  # a full disk must not spoil the weights of an earlier phase
        self._files.add(name)

    def _gather(self) -> str | None:
        while True:
            _, fields, payload = self._talk.take("event")
            if fields["event"] == "end":
                return str(fields["error"]) if fields["error"] else None
            if fields["event"] == "weights":
                self._store(weights_file(fields["name"]), payload)
                continue
            with self._changed:
                if fields["event"] == "notice":
                    self._notices.append(fields["text"])
                elif fields["event"] == "progress":
                    self._phase = fields["phase"]
                else:
                    self._record, self._phase = fields["record"], None
                self._announce()


def _brief(phase: dict[str, Any]) -> dict[str, Any]:
    return {key: phase[key] for key in ("name", "planned", "batches", "loss")}
