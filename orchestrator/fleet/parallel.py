"""Do one thing for many devices at once, let all finish, and report every failure together."""

import resource
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from orchestrator.errors import DeployError

K = TypeVar("K")
V = TypeVar("V")


class DeviceErrors(DeployError):
    def __init__(self, summary: str, failures: Iterable[tuple[str, str]]) -> None:
        self.failures = list(failures)
        self.summary, alike = summary, dict[str, list[str]]()
        for device, text in self.failures:
            alike.setdefault(text, []).append(device)
        super().__init__("\n".join([summary, *(f"  {', '.join(devices)}: {text}" for text, devices in alike.items())]))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"failures": [{"device": each, "cause": text} for each, text in self.failures]}


def allow_open_files(wanted: int) -> None:
    """macOS starts a process with room for only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def attempt(keys: Iterable[K], work: Callable[[K], V]) -> tuple[dict[K, V], dict[K, str]]:
    """Results and failures, each in the order of `keys`."""
    outcomes: dict[K, Any] = dict.fromkeys(keys)

    def run(key: K) -> None:
        try:
            outcomes[key] = work(key)
        except BaseException as error:
            outcomes[key] = error

    # Daemon threads, unlike an executor's, do not hold up Ctrl-C.
    threads = [threading.Thread(target=run, args=(key,), daemon=True) for key in outcomes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for outcome in outcomes.values():
        if isinstance(outcome, BaseException) and not isinstance(outcome, DeployError):
            raise outcome
    failures = {key: str(outcome) for key, outcome in outcomes.items() if isinstance(outcome, DeployError)}
    return {key: outcome for key, outcome in outcomes.items() if key not in failures}, failures


def on_each(devices: Iterable[str], work: Callable[[str], V], summary: str) -> Mapping[str, V]:
    results, failures = attempt(devices, work)
    if failures:
        raise DeviceErrors(summary, [*failures.items(), *((name, "this step went well") for name in results)])
    return results
