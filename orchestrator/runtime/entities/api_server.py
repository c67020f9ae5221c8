"""The API server is the operator's door: it starts a run, keeps its progress and results, and can stop it."""

import shutil
import threading
from pathlib import Path
from typing import Any

from orchestrator.formats.filenames import RUNS_FOLDER
from orchestrator.runtime.coordination.relay import Relay
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host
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
        return {"run": self._run.name, "running": not self._run.is_over} if self._run else None

    def start(self, run: str, request: dict[str, Any], inputs: dict[str, str], about: dict[str, Any]) -> bool:
        """`inputs` (files in base64) and `about` are kept with the results, for whichever operator collects them."""
        with self._lock:
            if self._run and not self._run.is_over:
                return False
            for old in sorted(Path(RUNS_FOLDER).glob("*"), key=lambda path: path.stat().st_mtime)[: 1 - KEPT_RUNS]:
                shutil.rmtree(old)
            self._run = Relay(self._endpoint, run, request, inputs, about)
            return True

    def follow(self, run: str, **known: Any) -> dict[str, Any] | None:
        return self._run.follow(**known) if self._run and self._run.name == run else None

    def cancel(self, run: str) -> None:
        if self._run and self._run.name == run:
            self._run.cancel()
