"""The devices' logs, merged by time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent import logs
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, attempt
from orchestrator.protocol.agent_calls import LogCursor

POLL_SECONDS = 0.25
STAMP_LENGTH = len("2000-01-01T00:00:00.000Z")


@dataclass(frozen=True)
class LogLine:
    time: str
    device: str
    entity: str
    text: str


def read_logs(fleet: Fleet, count: int, follow: bool, events: Events) -> Iterator[LogLine]:
    cursors: dict[str, dict[str, LogCursor | None]] = {device: {} for device in fleet.connections}

    def read_device(device: str) -> list[LogLine]:
        names = sorted((fleet.only or {}).get(device) or ())
        tails = fleet.connections[device].call(logs.read, names=names, count=count, cursors=cursors[device])
        lines = []
        for entity, tail in tails.items():
            cursors[device][entity] = tail["cursor"]
            lines += [LogLine(text[:STAMP_LENGTH], device, entity, text[STAMP_LENGTH + 1 :]) for text in tail["lines"]]
        return lines

    lost = dict(fleet.unreachable)
    warned_of: set[str] = set()
    while True:
        replies, failures = attempt([device for device in cursors if device not in lost], read_device)
        yield from sorted((line for lines in replies.values() for line in lines), key=lambda line: line.time)
        lost |= failures
        if not follow or not replies:
            break
        for device, cause in lost.items():
            if device not in warned_of:
                events.warning(f"{device}: {cause}")
                warned_of.add(device)
        time.sleep(POLL_SECONDS)
    if lost:
        raise DeviceErrors("some logs could not be read", lost.items(), "unreachable")
