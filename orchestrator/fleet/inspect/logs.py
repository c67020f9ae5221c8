"""The devices' logs, merged by time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent import logs
from orchestrator.events import Events
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet, Only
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


_Place = tuple[str, Connection]  # a device, and a host that has logs under its name


def read_logs(fleet: Fleet, only: Only | None, count: int, follow: bool, events: Events) -> Iterator[LogLine]:
    """Entities that still run where their device used to be are read there."""
    strays = [(stray.device, stray.connection) for stray in fleet.strays if not stray.shares_slot]
    cursors: dict[_Place, dict[str, LogCursor | None]] = {place: {} for place in (*fleet.connections.items(), *strays)}

    def read_place(place: _Place) -> list[LogLine]:
        device, connection = place
        names = sorted((only or {}).get(device) or ())
        tails = connection.call_as(device, logs.read, names=names, count=count, cursors=cursors[place])
        lines = []
        for entity, tail in tails.items():
            cursors[place][entity] = tail["cursor"]
            lines += [LogLine(text[:STAMP_LENGTH], device, entity, text[STAMP_LENGTH + 1 :]) for text in tail["lines"]]
        return lines

    lost = dict(fleet.unreachable)
    warned_of: set[str] = set()
    while True:
        replies, failures = attempt(list(cursors), read_place)
        yield from sorted((line for lines in replies.values() for line in lines), key=lambda line: line.time)
        for place, cause in failures.items():
            del cursors[place]
            lost[place[0]] = cause
        if not follow or not replies:
            break
        for device, cause in lost.items():
            if device not in warned_of:
                events.warning(f"{device}: {cause}")
                warned_of.add(device)
        time.sleep(POLL_SECONDS)
    if lost:
        raise DeviceErrors("some logs could not be read", lost.items(), "unreachable")
