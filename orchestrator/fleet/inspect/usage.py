"""Ask the devices what a run cost them. No run waits long for that, or fails because of it."""

import contextlib
import threading
from dataclasses import dataclass

from orchestrator.agent import usage
from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt
from orchestrator.protocol.agent_calls import MeasuredUsage

MEASURE_SECONDS = 3


@dataclass(frozen=True, order=True)
class OomKill:
    seconds: float  # into the run
    device: str
    entity: str
    outcome: str  # in its supervisor's words

    @property
    def notice(self) -> str:
        advice = f"Give {self.device} more memory, or put less on it"
        return f"{self.entity} on {self.device} {self.outcome}. {advice}."


class PlacedUsage(MeasuredUsage):
    device: str


@dataclass(frozen=True)
class RunUsage:
    entities: dict[str, PlacedUsage]
    kills: list[OomKill]


def begin_usage(fleet: Fleet, run: str) -> None:
    attempt(fleet.connections, lambda device: fleet.connections[device].call(usage.begin, run=run))


def measure_usage(fleet: Fleet, run: str, seconds: float) -> RunUsage:
    entities: dict[str, PlacedUsage] = {}
    kills: list[OomKill] = []

    def ask(device: str) -> None:
        with contextlib.suppress(DeployError, ValueError):  # the fleet may be closed under a silent one
            answer = fleet.connections[device].call(usage.measure, run=run)
            entities.update({name: {"device": device, **each} for name, each in answer["entities"].items()})
            kills.extend([OomKill(device=device, **each) for each in answer["oom_kills"]])

    asking = threading.Thread(target=attempt, args=(fleet.connections, ask), daemon=True)
    asking.start()
    asking.join(seconds)
    return RunUsage(dict(sorted(entities.copy().items())), sorted(kills))
