"""A source streams its piece of the data, no faster than its frequency and no faster than each worker takes it."""

import contextlib
import heapq
import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn

from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.conversation import Message
from orchestrator.runtime.links.endpoint import Endpoint
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.schedule import Schedule

# A worker holds at most this much from one source, though always room for two batches.
BACKLOG_BATCHES, BACKLOG_BYTES = 64, 2 << 20
POOL_BACKLOG = 2  # what a straggler holds cannot go to the others
CATCH_UP_SECONDS = 0.05  # makes up for sleeps that run long, without a burst after a stall


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda phase: _serve_phase(host, endpoint, phase))


def _serve_phase(host: Host, endpoint: Endpoint, phase: Membership) -> None:
    order = phase.take("prepare").fields
    if order["policy"] != host.entity.policy:
        raise RuntimeFault(RECONFIGURED)
    with contextlib.ExitStack() as opened:
        rows, held = (
            opened.enter_context(_open(host, *order[key])) if order[key] else None for key in ("piece", "held")
        )
        assert rows
        Streamer(host, endpoint, phase, order, rows, held).run()


def _open(host: Host, piece: str, size: int) -> BinaryIO:
    """It is read a batch at a time and never mapped, so it may be larger than memory, or than 32 bits can address."""
    try:
        if host.piece(piece).stat().st_size == size:
            return host.piece(piece).open("rb", buffering=0)
        host.piece(piece).unlink()
    except OSError as error:
        raise RuntimeFault(f"cannot read its data: {error}. Run again to send it afresh.") from None
    raise RuntimeFault("its data was cut short on the device. Run again to send it afresh.")


@dataclass
class Lane:
    worker: str
    batches: Iterator[tuple[int, tuple[int, int]]]  # number, epoch and index; the lanes of a pool share one
    count: int
    backlog: int
    is_pooled: bool
    sent: int
    taken: int
    is_spent: bool = False


class Streamer:
    def __init__(
        self,
        host: Host,
        endpoint: Endpoint,
        phase: Membership,
        order: dict[str, Any],
        rows: BinaryIO,
        held: BinaryIO | None,
    ) -> None:
        self._endpoint, self._phase, self._rows, self._held = endpoint, phase, rows, held
        self._batch_bytes, self._last_epoch = order["batch_bytes"], order["epochs"] - 1
        self._backlog = max(2, min(BACKLOG_BATCHES, BACKLOG_BYTES // self._batch_bytes))
        self._interval = 1 / host.entity.frequency if host.entity.frequency else 0
        schedule = Schedule(
            policy=str(host.entity.policy),
            targets=sum(len(share["targets"]) for share in order["shares"]),
            batches=math.ceil(order["piece"][1] / self._batch_bytes),
            epochs=order["epochs"],
            shuffle=order["shuffle"],
            seed=order["seed"],
        )
        counts = schedule.counts()
        self._lanes = {
            lane.worker: lane for share in order["shares"] for lane in self._lay(share, schedule, counts, order)
        }
        self._open: list[tuple[float, str]] = []  # the lanes that may send now, the one furthest behind first
        for lane in self._lanes.values():
            self._reopen(lane)

    def _lay(
        self, share: dict[str, Any], schedule: Schedule, counts: list[int], order: dict[str, Any]
    ) -> Iterator[Lane]:
        count, is_pooled = sum(counts[target] for target in share["targets"]), share["is_pooled"]
        first, later = order["pools"][share["workers"][0]] or (0, ())
        pool = (
            each for each in enumerate(schedule.pool(share["targets"])) if each[0] >= first and each[0] not in later
        )
        for worker in share["workers"]:
            done = order["positions"][worker]
            batches = pool if is_pooled else itertools.islice(enumerate(schedule.lane(share["targets"][0])), done, None)
            yield Lane(worker, batches, count, POOL_BACKLOG if is_pooled else self._backlog, is_pooled, done, done)

    def run(self) -> NoReturn:
        """Until the phase ends, since a validation may come after the last batch."""
        phase, lanes = self._phase, self._lanes
        sent = phase.progress["sent"] = {worker: lane.sent for worker, lane in lanes.items()}
        phase.send(
            phase.leader, "ready", counts={name: lane.count for name, lane in lanes.items()}, backlog=self._backlog
        )
        phase.take("go")
        due = time.monotonic()
        while True:
            while (early := due - time.monotonic()) > 0 or not self._open:
                self._on_request(phase.poll("request", seconds=early if early > 0 else 1))
            self._on_request(phase.poll("request"))
            lane = lanes[heapq.heappop(self._open)[1]]
            if self._send(lane):
                due = max(due, time.monotonic() - CATCH_UP_SECONDS) + self._interval
                sent[lane.worker] = lane.sent

    def _send(self, lane: Lane) -> bool:
        if not (batch := next(lane.batches, None)):
            lane.is_spent = True
            self._phase.send(lane.worker, "batch")  # an empty one ends a pool
            return False
        number, (epoch, index) = batch
        place = {"epoch": epoch, "index": index, "is_last": epoch == self._last_epoch, "number": number}
        self._phase.send(lane.worker, "batch", self._cut(self._rows, index), **place)
        self._endpoint.counters["batches_sent"] += 1
        lane.sent += 1
        self._reopen(lane)
        return True

    def _cut(self, rows: BinaryIO, index: int) -> bytes:
        return os.pread(rows.fileno(), self._batch_bytes, index * self._batch_bytes)

    def _on_request(self, message: Message | None) -> None:
        if not message or message.sender not in self._lanes:  # rows go only to the workers that the stream names
            return
        for index in message.fields.get("held", ()):
            self._phase.send(message.sender, "held", self._cut(self._held or self._rows, index))
        if "taken" in message.fields:
            lane = self._lanes[message.sender]
            was_full = lane.sent - lane.taken >= lane.backlog
            lane.taken = message.fields["taken"]
            if was_full:
                self._reopen(lane)

    def _reopen(self, lane: Lane) -> None:
        has_more = not lane.is_spent if lane.is_pooled else lane.sent < lane.count
        if has_more and lane.sent - lane.taken < lane.backlog:
            heapq.heappush(self._open, (lane.sent / max(1, lane.count), lane.worker))
