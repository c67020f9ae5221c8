"""The API server is the operator's door: it starts a run, keeps its progress and results, and can stop it."""

import os
import threading

from orchestrator.domain.codec import from_json
from orchestrator.protocol.record import RunAbout
from orchestrator.protocol.record_json import part_from_json
from orchestrator.protocol.run_request import RunRequest
from orchestrator.protocol.stored_runs import LatestRun, LiveNews
from orchestrator.runtime.api.run_state import RunState
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.endpoint import Endpoint


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    api = RunApi(endpoint)
    bring_up(host, endpoint, start=api.start, follow=api.follow, cancel=api.cancel, latest=api.latest)
    threading.Event().wait()


class RunApi:
    """The operations on the control socket."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._run: RunState | None = None

    def latest(self) -> LatestRun | None:
        return {"run": self._run.name, "running": not self._run.log.is_over} if self._run else None

    def start(self, number: int, request: dict[str, object], about: object, env_names: list[str]) -> bool:
        """The agent has staged the run's inputs. `about` is kept with the results, for whoever collects them."""
        with self._lock:
            if self._run and not self._run.log.is_over:
                return False
            env = {name: os.environ.get(name, "") for name in env_names}
            decoded = from_json(RunRequest, request)
            self._run = RunState(self._endpoint, number, decoded, part_from_json(RunAbout, about), env)
            return True

    def follow(self, run: str, since: int, seconds: float) -> LiveNews | None:
        return self._run.log.since(since, seconds) if self._run and self._run.name == run else None

    def cancel(self, run: str) -> None:
        if self._run and self._run.name == run and not self._run.log.is_over:
            self._run.cancel()
