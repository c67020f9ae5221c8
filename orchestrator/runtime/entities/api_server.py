"""The API server is the operator's door: it starts a run, keeps its progress and results, and can stop it."""

import os
import threading
from typing import Any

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

    def latest(self) -> dict[str, Any] | None:
        return {"run": self._run.name, "running": not self._run.is_over} if self._run else None

    def start(self, number: int, request: dict[str, Any], about: dict[str, Any], env_names: list[str]) -> bool:
        """The agent has staged the run's inputs. `about` is kept with the results, for whoever collects them."""
        with self._lock:
            if self._run and not self._run.is_over:
                return False
            env = {name: os.environ.get(name, "") for name in env_names}
            self._run = RunState(self._endpoint, number, request, about, env)
            return True

    def follow(self, run: str, **known: Any) -> dict[str, Any] | None:
        return self._run.follow(**known) if self._run and self._run.name == run else None

    def cancel(self, run: str) -> None:
        if self._run and self._run.name == run:
            self._run.cancel()
