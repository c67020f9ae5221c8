"""A source streams its piece of the data, no faster than its frequency and no faster than each worker takes it."""

import contextlib
import heapq
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from orchestrator.domain.codec import from_json
from orchestrator.domain.schedule import RowOrders, Slot
from orchestrator.protocol.orders import POOL_BACKLOG, LaneOrder, SourceOrder, backlog
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.row_file import RowFile
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.endpoint import Endpoint
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.transport.untyped import Message

CATCH_UP_SECONDS = 0.05  # makes up for sleeps that run long, without a burst after a stall


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda phase: _serve_phase(host, endpoint, phase))


def _serve_phase(host: Host, endpoint: Endpoint, phase: Membership) -> None:
    order = from_json(SourceOrder, untyped.take(phase, "prepare").fields["order"])
    if order.schedule.policy != host.entity.policy:
        raise RuntimeFault(RECONFIGURED)
    with contextlib.ExitStack() as opened:
        files = {
            kind: opened.enter_context(RowFile(host.piece(piece.name), piece.rows, order.row_bytes))
            for kind, piece in order.pieces.items()
        }
        Streamer(endpoint, phase, order, files, host.entity.frequency).run()


@dataclass
class Lane:
    worker: str
    slots: Iterator[tuple[int, Slot]]  # numbered; the lanes of a pool share one iterator
    count: int
    backlog: int
    sent: int
    taken: int
    is_pooled: bool
    is_closed: bool = False


class Streamer:
    def __init__(
        self,
        endpoint: Endpoint,
        phase: Membership,
        order: SourceOrder,
        files: dict[str, RowFile],
        frequency: float | None,
    ) -> None:
        self._endpoint, self._phase, self._order, self._files = endpoint, phase, order, files
        self._interval = 1 / frequency if frequency else 0
        self._row_orders = RowOrders(order.schedule)
        self._lanes = {lane.worker: lane for each in order.lanes for lane in self._lay(each)}
        self._open: list[tuple[float, str]] = []  # the lanes that may send now, the one furthest behind first

    def _lay(self, order: LaneOrder) -> Iterator[Lane]:
        schedule = self._order.schedule
        count = sum(map(schedule.count, order.targets))
        if order.pool:
            first, later = order.pool.first, set(order.pool.later)
            slots = (each for each in enumerate(schedule.pool(order.targets)) if each[0] >= first)
            pool = (each for each in slots if each[0] not in later)
            for worker, done in order.positions.items():
                yield Lane(worker, pool, count, POOL_BACKLOG, done, done, is_pooled=True)
            return
        room = backlog(schedule.batch_size * self._order.row_bytes)
        for worker, done in order.positions.items():
            own = itertools.islice(enumerate(schedule.lane(order.targets[0])), done, None)
            yield Lane(worker, own, count, room, done, done, is_pooled=False)

    def run(self) -> NoReturn:
        """Until the phase ends, since a validation may come after the last batch."""
        phase = self._phase
        sent = phase.status.untyped["sent"] = {worker: lane.sent for worker, lane in self._lanes.items()}
        untyped.send(phase, phase.leader, "ready")
        due = time.monotonic()
        while True:
            while (early := due - time.monotonic()) > 0 or not self._open:
                self._on_request(untyped.poll(phase, "request", seconds=early if early > 0 else 1))
            self._on_request(untyped.poll(phase, "request"))
            lane = self._lanes[heapq.heappop(self._open)[1]]
            if not lane.is_closed and self._send(lane):
                due = max(due, time.monotonic() - CATCH_UP_SECONDS) + self._interval
                sent[lane.worker] = lane.sent

    def _send(self, lane: Lane) -> bool:
        upcoming = next(lane.slots, None)
        if upcoming is None:
            self._close(lane)
            return False
        number, slot = upcoming
        rows = self._files["training"].read(self._row_orders.rows(slot))
        is_last = slot.epoch == self._order.schedule.epochs - 1
        untyped.send(
            self._phase, lane.worker, "batch", rows, epoch=slot.epoch, index=slot.batch, is_last=is_last, number=number
        )
        self._endpoint.counters["batches_sent"] += 1
        lane.sent += 1
        self._reopen(lane)
        return True

    def _close(self, lane: Lane) -> None:
        """An empty batch ends the lane, so that its worker can count all that came."""
        if not lane.is_closed:
            lane.is_closed = True
            untyped.send(self._phase, lane.worker, "batch")

    def _on_request(self, message: Message | None) -> None:
        if not message:
            return
        fields = message.fields
        if message.sender == self._phase.leader:  # it asks only for the start
            for lane in self._lanes.values():
                self._reopen(lane)
        elif message.sender not in self._lanes:
            return  # rows go only to the workers that the stream names
        elif fields["request"] == "rows":
            for start, stop in fields["ranges"]:
                untyped.send(self._phase, message.sender, "held", self._files[fields["kind"]].read(range(start, stop)))
        elif fields["request"] == "stop":
            self._close(self._lanes[message.sender])
        else:
            lane = self._lanes[message.sender]
            was_full = lane.sent - lane.taken >= lane.backlog
            lane.taken = fields["taken"]
            if was_full:
                self._reopen(lane)

    def _reopen(self, lane: Lane) -> None:
        if not lane.is_pooled and lane.sent == lane.count:
            self._close(lane)
        elif lane.sent - lane.taken < lane.backlog:
            heapq.heappush(self._open, (lane.sent / max(1, lane.count), lane.worker))
