"""A conversation: a leader and some members exchanging messages for one piece of work, such as a phase.

Its frames carry its number, so nothing from one can reach another. They also carry a generation, which the leader
raises for a member that must start again. So nothing of a member's earlier attempt can reach its next.
"""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from orchestrator.protocol.message import Envelope, Message, Received, encode
from orchestrator.runtime.transport.window import BATCH, RECEIVE_BUDGET, WANTS_ACK, Frame, Kind, Receiver, Sender

M = TypeVar("M", bound=Message)
Transmit = Callable[[str, int, int, Frame], None]  # a peer, the conversation, the generation and the frame
Route = tuple[bytes, ...]
TrafficByRoute = dict[str, dict[str, list[int]]]  # by route and sender: messages, batches and bytes
CHECK_SECONDS = 0.1


class Ended(Exception):
    """The leader has closed the conversation, started another or gone silent."""


class Wait(NamedTuple):
    what: str
    sender: str | None
    since: float


class Conversation:
    def __init__(self, number: int, generation: int, transmit: Transmit) -> None:
        self.number, self.generation = number, generation
        self.is_open = True
        self.moved = 0  # frames accepted, which shows that a long transfer is no stall
        self.wait: Wait | None = None
        self._transmit = transmit
        self._changed = threading.Condition()
        # Waking a thread that waits for something else would cost each round a turn of the interpreter lock.
        self._awaited_mailboxes: Counter[str] = Counter()
        self._awaited_deliveries: Counter[str] = Counter()  # by peer
        self._generations: dict[str, int] = {}  # of the peers whose own differs from ours
        self._senders: dict[str, Sender] = {}
        self._receivers: dict[str, Receiver] = {}
        self._mail: dict[str, dict[str, deque[Envelope]]] = {}  # by mailbox, and then by sender
        self._traffic: dict[tuple[str, Route], list[int]] = {}

    def send(
        self, peer: str, message: Message, payload: bytes = b"", batches: int = 0, is_awaited: bool = False
    ) -> None:
        """Never blocks: callers bound what they queue. `is_awaited` hastens an `await_delivery` that follows."""
        header, flags = encode(message), batches * BATCH | (WANTS_ACK if is_awaited else 0)
        self._queue(peer, header, payload, flags)

    def send_to_all(self, peers: Iterable[str], message: Message, payload: bytes) -> None:
        header = encode(message)
        for peer in peers:
            self._queue(peer, header, payload, flags=0)

    def take(self, kind: type[M], sender: str | None = None) -> Received[M]:
        """The next message in that mailbox. The wait ends with an exception once `check` finds it hopeless."""
        while not (received := self.poll(kind, sender, CHECK_SECONDS)):
            self.wait = self.wait or Wait(kind.awaited_as, sender, time.monotonic())
            self.check()
        self.wait = None
        return received

    def poll(self, kind: type[M], sender: str | None = None, seconds: float = 0) -> Received[M] | None:
        with self._changed:
            queues = self._mail.setdefault(kind.mailbox, {})
            if seconds:
                self._awaited_mailboxes[kind.mailbox] += 1
                self._changed.wait_for(lambda: not self.is_open or (sender in queues if sender else queues), seconds)
                self._awaited_mailboxes[kind.mailbox] -= 1
            if not self.is_open:
                raise Ended
            sender = sender or next(iter(queues), None)
            if sender is None or sender not in queues:
                return None
            envelope = queues[sender].popleft()
            if not queues[sender]:
                del queues[sender]
        return envelope.open(kind)

    def await_delivery(self, peer: str) -> None:
        """Until `peer` has all that was sent to it."""
        with self._changed:
            while self.is_open and peer in self._senders and not self._senders[peer].is_idle:
                self._awaited_deliveries[peer] += 1
                self._changed.wait(CHECK_SECONDS)
                self._awaited_deliveries[peer] -= 1

    def renew(self, peer: str, generation: int) -> None:
        """Forget all that is on its way to or from `peer`, and hear only that generation of it from now on."""
        with self._changed:
            if generation == self.generation_of(peer):
                return
            self._generations[peer] = generation
            self._senders.pop(peer, None)
            self._receivers.pop(peer, None)
            for queues in self._mail.values():
                queues.pop(peer, None)
            self._changed.notify_all()

    def generation_of(self, peer: str) -> int:
        return self._generations.get(peer, self.generation)

    def check(self) -> None:
        """A member has nothing to check: its leader holds the deadlines, and a silent leader ends the conversation."""

    def close(self) -> None:
        with self._changed:
            self.is_open = False
            self._mail.clear()
            self._senders.clear()
            self._receivers.clear()
            self._changed.notify_all()

    def traffic(self) -> TrafficByRoute:
        """What was received here. A route is the Zenoh ids that a frame passed."""
        found: TrafficByRoute = {}
        with self._changed:
            for (peer, route), counts in self._traffic.items():
                found.setdefault(" ".join(hop[::-1].hex().lstrip("0") for hop in route), {})[peer] = list(counts)
        return found

    def on_frame(self, peer: str, generation: int, frame: Frame, route: Route, size: int) -> int:
        """Returns the batches that the frame completed."""
        if not self._hears(peer, frame):
            return 0
        with self._changed:
            if generation != self.generation_of(peer) and frame.kind != Kind.END:
                return 0
            counts = self._traffic.get((peer, route)) or self._traffic.setdefault((peer, route), [0, 0, 0])
            batches = self._handle(peer, frame) if self.is_open else 0
            counts[0] += 1
            counts[1] += batches
            counts[2] += size
            return batches

    def on_alive(self, peer: str) -> None:
        """Someone vouches for a peer that cannot answer just now."""

    def on_tick(self, now: float) -> None:
        with self._changed:
            for peer, sender in self._senders.items():
                self._emit(peer, sender.on_tick(now))

    def _queue(self, peer: str, header: bytes, payload: bytes, flags: int) -> None:
        with self._changed:
            if peer not in self._senders:
                self._senders[peer] = Sender()
            self._emit(peer, self._senders[peer].push(header, payload, flags, time.monotonic()))

    def _handle(self, peer: str, frame: Frame) -> int:
        if frame.kind in (Kind.DATA, Kind.PROBE):
            return self._receive(peer, frame)
        if frame.kind not in (Kind.ACK, Kind.GAP):
            self._on_heartbeat(peer, frame)
        elif sender := self._senders.get(peer):
            react = sender.on_ack if frame.kind == Kind.ACK else sender.on_gap
            self._emit(peer, react(frame.number, frame.value, time.monotonic()))
            if self._awaited_deliveries.get(peer) and sender.is_idle:
                self._changed.notify_all()
        return 0

    def _receive(self, peer: str, frame: Frame) -> int:
        if peer not in self._receivers:
            self._receivers[peer] = Receiver()
        receiver, content = self._receivers[peer], None
        if frame.kind == Kind.DATA:
            self.moved += frame.number == receiver.expected
            content = receiver.on_data(frame)
        if reply := receiver.reply(frame, RECEIVE_BUDGET // len(self._receivers)):
            self._emit(peer, [reply])
        if content is None:
            return 0
        envelope = Envelope.of(peer, content)
        if not self._takes(envelope):
            logging.warning("a %s from %s was dropped, because only the leader may send one", envelope.type_name, peer)
            return 0
        self._mail.setdefault(envelope.mailbox, {}).setdefault(peer, deque()).append(envelope)
        if self._awaited_mailboxes.get(envelope.mailbox):
            self._changed.notify_all()
        return frame.value // BATCH

    def _hears(self, peer: str, frame: Frame) -> bool:
        raise NotImplementedError

    def _takes(self, envelope: Envelope) -> bool:
        return True

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        raise NotImplementedError

    def _emit(self, peer: str, frames: list[Frame]) -> None:
        for frame in frames:
            self._transmit(peer, self.number, self.generation_of(peer), frame)
