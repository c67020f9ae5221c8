"""Do one thing for many devices at once, let all finish, and report every failure together."""

import resource
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from orchestrator.errors import Cause, Code, DeployError

K = TypeVar("K")
V = TypeVar("V")

_LOOK_SECONDS = 0.25


class Remark(str):
    """What is said of a device on which nothing failed, beside the failures of others."""


class DeviceErrors(DeployError):
    def __init__(self, summary: str, failures: Iterable[tuple[str, str]], code: Code) -> None:
        """Each failure is a device and a `Cause`, a `Remark`, or plain text, which gets this error's `code`."""
        self.summary = summary
        self.failures = [
            (device, text if isinstance(text, Cause | Remark) else Cause(text, code)) for device, text in failures
        ]
        alike: dict[str, list[str]] = {}
        for device, text in self.failures:
            alike.setdefault(text, []).append(device)
        lines = [f"  {', '.join(devices)}: {text}" for text, devices in alike.items()]
        super().__init__("\n".join([summary, *lines]), code)

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"failures": failures_to_json(self.failures)}


def failures_to_json(failures: Iterable[tuple[str, Cause | Remark]]) -> list[dict[str, str | None]]:
    return [
        {"device": device, "code": cause.code if isinstance(cause, Cause) else None, "cause": cause}
        for device, cause in failures
    ]


def allow_open_files(wanted: int) -> None:
    """macOS starts a process with room for only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def attempt(
    keys: Iterable[K], work: Callable[[K], V], give_up: Callable[[list[K], list[K]], bool] | None = None
) -> tuple[dict[K, V], dict[K, Cause]]:
    """Results and failures, each in the order of `keys`.

    `give_up` is asked now and then, with the keys that are unfinished and those that have failed. Once it says so, the
    unfinished are left to themselves, and are in neither part of the answer.
    """
    ordered = list(dict.fromkeys(keys))
    results: dict[K, V] = {}
    failures: dict[K, Cause] = {}
    bugs: list[BaseException] = []
    abandoned: set[K] = set()

    def run(key: K) -> None:
        try:
            results[key] = work(key)
        except DeployError as error:
            failures[key] = error.cause
        except BaseException as error:
            bugs.append(error)

    # Daemon threads, unlike an executor's, do not hold up Ctrl-C.
    threads = [threading.Thread(target=run, args=(key,), daemon=True) for key in ordered]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive() and not abandoned:
            thread.join(_LOOK_SECONDS if give_up else None)
            if give_up and thread.is_alive():
                unfinished = [key for key, each in zip(ordered, threads, strict=True) if each.is_alive()]
                if unfinished and give_up(unfinished, list(failures)):
                    abandoned.update(unfinished)
    if bugs:
        raise bugs[0]
    finished = [key for key in ordered if key not in abandoned]
    return (
        {key: results[key] for key in finished if key in results},
        {key: failures[key] for key in finished if key in failures},
    )


def on_each(devices: Iterable[str], work: Callable[[str], V], summary: str) -> Mapping[str, V]:
    results, failures = attempt(devices, work)
    if failures:
        well = [(name, Remark("this step went well")) for name in results]
        raise DeviceErrors(summary, [*failures.items(), *well], "device_failed")
    return results
