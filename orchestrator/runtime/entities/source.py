"""A source streams its piece of the data, no faster than its frequency and no faster than each worker takes it."""

import heapq
import logging
import math
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.conversation import Message
from orchestrator.runtime.links.endpoint import Endpoint
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.schedule import Schedule

# A worker holds at most this much from one source, though always room for two batches.
BACKLOG_BATCHES, BACKLOG_BYTES = 64, 2 << 20
CATCH_UP_SECONDS = 0.05  # makes up for sleeps that run long, without a burst after a stall


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda phase: _serve_phase(host, endpoint, phase))


def _serve_phase(host: Host, endpoint: Endpoint, phase: Membership) -> None:
    order = phase.take("prepare").fields
    if order["policy"] != host.entity.policy:
        raise RuntimeFault(RECONFIGURED)
    try:
        with host.piece(order["piece"]).open("rb") as file:
            rows = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise RuntimeFault(f"cannot read its data: {error}. Run again to send it afresh.") from None
    with rows:
        if len(rows) != order["bytes"]:
            host.piece(order["piece"]).unlink()
            raise RuntimeFault("its data was cut short on the device. Run again to send it afresh.")
        Streamer(host, endpoint, phase, order, rows).run()


@dataclass
class Lane:
    worker: str
    batches: Iterator[tuple[int, int]]
    count: int
    sent: int = 0
    taken: int = 0


class Streamer:
    def __init__(self, host: Host, endpoint: Endpoint, phase: Membership, order: dict[str, Any], rows: mmap.mmap):
        self._endpoint, self._phase, self._rows, self._name = endpoint, phase, rows, order["phase"]
        self._batch_bytes, self._last_epoch = order["batch_bytes"], order["epochs"] - 1
        self._backlog = max(2, min(BACKLOG_BATCHES, BACKLOG_BYTES // self._batch_bytes))
        self._interval = 1 / host.entity.frequency if host.entity.frequency else 0
        schedule = Schedule(
            policy=str(host.entity.policy),
            targets=len(order["shares"]),
            batches=math.ceil(len(rows) / self._batch_bytes),
            epochs=order["epochs"],
            shuffle=order["shuffle"],
            seed=order["seed"],
        )
        self._lanes = {
            worker: Lane(worker, schedule.lane(target), count)
            for target, (share, count) in enumerate(zip(order["shares"], schedule.counts(), strict=True))
            for worker in share
        }
        # The lanes that may send now, the one furthest behind first.
        self._open = [(0.0, worker) for worker, lane in self._lanes.items() if lane.count]
        heapq.heapify(self._open)

    def run(self) -> None:
        phase, counts = self._phase, {worker: lane.count for worker, lane in self._lanes.items()}
        sent = phase.progress["sent"] = dict.fromkeys(counts, 0)
        phase.send(phase.leader, "ready", counts=counts, backlog=self._backlog)
        phase.take("go")
        due = time.monotonic()
        for _ in range(sum(counts.values())):
            while (early := due - time.monotonic()) > 0 or not self._open:
                self._on_credit(phase.poll("taken", seconds=early if early > 0 else 1))
            due = max(due, time.monotonic() - CATCH_UP_SECONDS) + self._interval
            self._on_credit(phase.poll("taken"))
            lane = self._lanes[heapq.heappop(self._open)[1]]
            self._send(lane)
            sent[lane.worker] = lane.sent
        logging.info("phase %s: sent %d batches", self._name, sum(counts.values()))

    def _send(self, lane: Lane) -> None:
        epoch, index = next(lane.batches)
        start = index * self._batch_bytes
        rows = self._rows[start : start + self._batch_bytes]
        self._phase.send(lane.worker, "batch", rows, epoch=epoch, index=index, is_last=epoch == self._last_epoch)
        self._endpoint.counters["batches_sent"] += 1
        lane.sent += 1
        self._reopen(lane)

    def _on_credit(self, message: Message | None) -> None:
        if message:
            lane = self._lanes[message.sender]
            was_full = lane.sent - lane.taken >= self._backlog
            lane.taken = message.fields["count"]
            if was_full:
                self._reopen(lane)

    def _reopen(self, lane: Lane) -> None:
        if lane.sent < lane.count and lane.sent - lane.taken < self._backlog:
            heapq.heappush(self._open, (lane.sent / lane.count, lane.worker))
