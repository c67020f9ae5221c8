"""A container's files go with it, so its runs are collected first, even if it is stopped or has left the spec."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from orchestrator.agent import lifecycle
from orchestrator.errors import DeployError
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.targets.target import DeviceHost, Target
from orchestrator.runs.collector import Collector
from orchestrator.runs.run_store import RunStore

if TYPE_CHECKING:
    from orchestrator.sandbox.target import DockerTarget

FOLLOWER_SECONDS = 30  # how long other operators get to finish their copies of a run


def docker_target(target: Target) -> "DockerTarget":
    from orchestrator.sandbox.target import DockerTarget  # the SDK is slow to import

    assert isinstance(target, DockerTarget)
    return target


def container_names(fleet: Fleet) -> list[str]:
    return docker_target(fleet.target).devices()


def empty_containers(fleet: Fleet, devices: Iterable[str], collector: Collector) -> dict[str, str]:
    """Returns why one still has the only copy of a run."""
    target = docker_target(fleet.target)
    failures: dict[str, str] = {}
    woken: dict[str, Connection] = {}
    for device in devices:
        try:
            if not target.has_uncollected_runs(device):
                continue
            target.wake(device)
            store = RunStore(fleet, fleet.connect(DeviceHost(device)), device)
            if collector.collect({store: store.runs()}, stops_runs=True):
                store.connection.call(lifecycle.stop, names=None)  # what a stopped API server leaves can be read
                if cause := collector.collect({store: store.runs()}).get(store):
                    failures[device] = cause
            store.await_followers(FOLLOWER_SECONDS)
            woken[device] = store.connection
        except DeployError as error:
            failures[device] = f"its runs were not collected: {error}"
    if woken:
        failures |= collector.collect_job(among=woken)
    return failures
