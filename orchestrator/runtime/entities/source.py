"""A source streams its piece of the data, no faster than its frequency and no faster than each worker takes it."""

import contextlib
import heapq
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

from orchestrator.domain.schedule import RowOrders, Slot
from orchestrator.protocol import streaming
from orchestrator.protocol.message import Received
from orchestrator.protocol.orders import Order, SourceOrder
from orchestrator.protocol.reports import LanesOpened
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.row_file import RowFile
from orchestrator.runtime.transport.endpoint import Endpoint
from orchestrator.runtime.transport.roles import Membership

CATCH_UP_SECONDS = 0.05  # It makes up for sleeps that run long, without a burst after a stall.

Slots = Iterator[tuple[int, Slot]]  # each with its number


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda conversation: _serve_phase(host, endpoint, conversation))


def _serve_phase(host: Host, endpoint: Endpoint, conversation: Membership) -> None:
    order = conversation.take(Order).message
    assert isinstance(order, SourceOrder)
    if order.schedule.policy != host.entity.policy:
        raise RuntimeFault(RECONFIGURED)
    with contextlib.ExitStack() as opened:
        files = {
            kind: opened.enter_context(RowFile(host.piece(piece.name), piece.rows, order.row_bytes))
            for kind, piece in order.pieces.items()
        }
        Streamer(endpoint, conversation, order, files, host.entity.frequency).run()


@dataclass
class Lane:
    worker: str
    slots: Slots  # The lanes of a pool share one iterator.
    count: int
    epochs: int
    backlog: int
    sent: int
    taken: int
    is_pooled: bool
    is_closed: bool = False


class Streamer:
    def __init__(
        self,
        endpoint: Endpoint,
        conversation: Membership,
        order: SourceOrder,
        files: dict[str, RowFile],
        frequency: float | None,
    ) -> None:
        self._endpoint, self._conversation = endpoint, conversation
        self._order, self._files = order, files
        self._interval = 1 / frequency if frequency else 0
        self._row_orders = RowOrders(order.schedule)
        self._lanes: dict[str, Lane] = {}
        self._pools: dict[tuple[int, ...], Slots] = {}
        self._sent: dict[str, int] = {}
        self._due: list[tuple[float, str]] = []  # the lanes that may send now, the one furthest behind first

    def run(self) -> NoReturn:
        """Until the phase ends, since a validation may come after the last batch."""
        next_send = time.monotonic()
        while True:
            while (early := next_send - time.monotonic()) > 0 or not self._due:
                self._on_request(self._conversation.poll(streaming.ToSource, seconds=early if early > 0 else 1))
            self._on_request(self._conversation.poll(streaming.ToSource))
            if not self._due:
                continue
            _, worker = heapq.heappop(self._due)
            if self._send(self._lanes[worker]):
                next_send = max(next_send, time.monotonic() - CATCH_UP_SECONDS) + self._interval

    def _send(self, lane: Lane) -> bool:
        upcoming = [] if lane.is_closed else list(itertools.islice(lane.slots, self._batches_at_once(lane)))
        if not upcoming:
            self._close(lane)
            return False
        headers, contents = [], []
        for number, slot in upcoming:
            rows = self._files["training"].read(self._row_orders.rows(slot))
            is_in_last_epoch = slot.epoch == lane.epochs - 1
            headers.append(streaming.BatchHeader(len(rows), slot.epoch, slot.batch, number, is_in_last_epoch))
            contents.append(rows)
        self._conversation.send(lane.worker, streaming.Batches(headers), b"".join(contents), batches=len(headers))
        self._endpoint.counters["batches_sent"] += len(headers)
        lane.sent += len(headers)
        self._sent[lane.worker] = lane.sent
        self._schedule(lane)
        return True

    def _batches_at_once(self, lane: Lane) -> int:
        """A message costs more than a small batch does. A frequency and a pool both count single batches."""
        if self._interval or lane.is_pooled:
            return 1
        room = lane.backlog - (lane.sent - lane.taken)
        batch_bytes = self._order.schedule.batch_size * self._order.row_bytes
        return max(1, min(room, streaming.BUNDLE_BYTES // batch_bytes))

    def _on_request(self, received: Received[streaming.ToSource] | None) -> None:
        if not received:
            return
        request = received.message
        if isinstance(request, streaming.OpenLanes):
            self._open(request)
        elif isinstance(request, streaming.StartLanes):
            for worker in request.workers:
                if worker in self._lanes:
                    self._schedule(self._lanes[worker])
        elif isinstance(request, streaming.DropLanes):
            self._drop(request.workers, request.generation)
        elif received.sender in self._lanes:  # Rows go only to the workers that the stream names.
            self._serve(self._lanes[received.sender], request)

    def _serve(self, lane: Lane, request: streaming.ToSource) -> None:
        if isinstance(request, streaming.BatchesTaken):
            was_full = lane.sent - lane.taken >= lane.backlog
            lane.taken = request.count
            if was_full:
                self._schedule(lane)
        elif isinstance(request, streaming.FetchRows):
            parts = (self._files[request.piece].read(range(start, stop)) for start, stop in request.ranges)
            for rows in [b"".join(parts)] if request.is_joined else parts:
                self._conversation.send(lane.worker, streaming.FetchedRows(), rows)
        elif isinstance(request, streaming.StopLane):
            self._close(lane)

    def _open(self, request: streaming.OpenLanes) -> None:
        workers = tuple(worker for order in request.lanes for worker in order.positions)
        self._drop(workers, request.generation)
        for order in request.lanes:
            self._lanes |= {lane.worker: lane for lane in self._lay(order)}
        # Another thread reads it, so it never gains a key in place.
        self._sent = self._conversation.status.sent = {worker: lane.sent for worker, lane in self._lanes.items()}
        self._conversation.send(self._conversation.leader, LanesOpened(request.generation, workers))

    def _lay(self, order: streaming.LaneOrder) -> Iterator[Lane]:
        schedule = replace(self._order.schedule, epochs=order.epochs)
        count = sum(map(schedule.count, order.targets))
        if order.pool:
            first, later = order.pool.first, set(order.pool.later)
            numbered = itertools.islice(enumerate(schedule.pool(order.targets)), first, None)
            self._pools[order.targets] = ((number, slot) for number, slot in numbered if number not in later)
        for worker, done in order.positions.items():
            if order.is_pooled:
                slots, room = self._pools.get(order.targets, iter(())), streaming.POOL_BACKLOG
            else:
                slots = itertools.islice(enumerate(schedule.lane(order.targets[0])), done, None)
                room = streaming.backlog(schedule.batch_size * self._order.row_bytes)
            yield Lane(worker, slots, count, order.epochs, room, sent=done, taken=done, is_pooled=order.is_pooled)

    def _drop(self, workers: tuple[str, ...], generation: int) -> None:
        for worker in workers:
            self._conversation.renew(worker, generation)
            self._lanes.pop(worker, None)
        self._due = sorted(entry for entry in self._due if entry[1] in self._lanes)

    def _close(self, lane: Lane) -> None:
        if not lane.is_closed:
            lane.is_closed = True
            self._conversation.send(lane.worker, streaming.EndOfLane(lane.sent))

    def _schedule(self, lane: Lane) -> None:
        if not lane.is_pooled and lane.sent == lane.count:
            self._close(lane)
        elif lane.sent - lane.taken < lane.backlog:
            heapq.heappush(self._due, (lane.sent / max(1, lane.count), lane.worker))
