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


@dataclass(frozen=True)
class LogLine:
    time: str
    device: str
    entity: str
    text: str


def read_logs(fleet: Fleet, count: int, follow: bool, events: Events) -> Iterator[LogLine]:
    cursors: dict[str, dict[str, LogCursor | None]] = {device: {} for device in fleet.connections}
    lost = dict(fleet.unreachable)
    news = lost
    while True:
        replies, failures = attempt(
            (device for device in cursors if device not in lost),
            lambda device: fleet.connections[device].call(
                logs.read, names=sorted((fleet.only or {}).get(device) or ()), count=count, cursors=cursors[device]
            ),
        )
        lines = []
        for device, tails in replies.items():
            for entity, tail in tails.items():
                cursors[device][entity] = tail["cursor"]
                lines += [LogLine(text[:24], device, entity, text[25:]) for text in tail["lines"]]
        yield from sorted(lines, key=lambda line: line.time)
        news, lost = news | failures, lost | failures
        if not follow or not replies:
            break
        for device, cause in news.items():
            events.warning(f"{device}: {cause}")
        news = {}
        time.sleep(POLL_SECONDS)
    if lost:
        raise DeviceErrors("some logs could not be read", lost.items(), "unreachable")
