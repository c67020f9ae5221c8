"""A conversation: a leader and some members exchanging messages for one piece of work, such as a phase.

Its frames carry its number, so nothing from one can reach another. The leader pings the members. A ping invites a
member in, and its answer reports progress, a failure, or that the process is not the one that joined.
"""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from orchestrator.runtime.transport.window import BATCH, RECEIVE_BUDGET, Frame, Kind, Receiver, Sender

Transmit = Callable[[str, int, Frame], None]
Route = tuple[bytes, ...]
Traffic = dict[str, dict[str, list[int]]]


class Ended(Exception):
    """The leader has closed the conversation, started another or gone silent."""


class Message(NamedTuple):
    sender: str
    fields: dict[str, Any]
    payload: bytearray


class Conversation:
    def __init__(self, number: int, transmit: Transmit) -> None:
        self.number = number
        self.is_open = True
        self.moved = 0  # frames accepted, which shows that a long transfer is no stall
        self.awaited: tuple[str, str | None, float] | None = None  # a topic, its sender, and since when
        self._transmit = transmit
        self._changed = threading.Condition()
        self._senders: dict[str, Sender] = {}
        self._receivers: dict[str, Receiver] = {}
        self._mail: dict[str, dict[str, deque[Message]]] = {}
        self._traffic: dict[tuple[str, Route], list[int]] = {}

    def send(self, peer: str, topic: str, payload: bytes = b"", **fields: Any) -> None:
        """Never blocks: callers bound what they queue."""
        header = json.dumps([topic, fields]).encode()
        header += b" " * (-(len(header) + 1) % 16) + b"\n"  # keeps the payload's floats aligned
        with self._changed:
            sender = self._senders.get(peer) or self._senders.setdefault(peer, Sender())
            self._emit(
                peer, sender.push(header, payload, BATCH if topic == "batch" and payload else 0, time.monotonic())
            )

    def take(self, topic: str, sender: str | None = None) -> Message:
        """The next message on `topic`. The wait ends with an exception once `check` finds it hopeless."""
        while not (message := self.poll(topic, sender, 0.1)):
            self.awaited = self.awaited or (topic, sender, time.monotonic())
            self.check()
        self.awaited = None
        return message

    def poll(self, topic: str, sender: str | None = None, seconds: float = 0) -> Message | None:
        with self._changed:
            boxes = self._mail.setdefault(topic, {})
            if seconds:
                self._changed.wait_for(lambda: not self.is_open or (sender in boxes if sender else boxes), seconds)
            if not self.is_open:
                raise Ended
            sender = sender or next(iter(boxes), None)
            if sender not in boxes:
                return None
            message = boxes[sender].popleft()
            if not boxes[sender]:
                del boxes[sender]
            return message

    @property
    def peers(self) -> int:
        return len(self._receivers)

    def await_delivery(self, peer: str) -> None:
        """Until `peer` has all that was sent to it."""
        with self._changed:
            while self.is_open and peer in self._senders and not self._senders[peer].is_idle:
                self._changed.wait(0.1)

    def check(self) -> None:
        """A member has nothing to check: its leader holds the deadlines, and a silent leader ends the conversation."""

    def close(self) -> None:
        with self._changed:
            self.is_open = False
            self._mail.clear()
            self._senders.clear()
            self._changed.notify_all()

    def traffic(self) -> Traffic:
        """Messages, batches and bytes received here, by the Zenoh ids on their route and then by their sender."""
        found: Traffic = {}
        with self._changed:
            for (peer, route), counts in self._traffic.items():
                found.setdefault(" ".join(hop[::-1].hex().lstrip("0") for hop in route), {})[peer] = list(counts)
        return found

    def on_frame(self, peer: str, frame: Frame, route: Route, size: int) -> bool:
        """Returns whether the frame completed a batch."""
        if not self._hears(peer, frame):
            return False
        with self._changed:
            counts = self._traffic.get((peer, route)) or self._traffic.setdefault((peer, route), [0, 0, 0])
            is_batch = self.is_open and self._handle(peer, frame)
            counts[0] += 1
            counts[1] += is_batch
            counts[2] += size
            return is_batch

    def on_tick(self, now: float) -> None:
        with self._changed:
            for peer, sender in self._senders.items():
                self._emit(peer, sender.on_tick(now))

    def _handle(self, peer: str, frame: Frame) -> bool:
        if frame.kind in (Kind.DATA, Kind.PROBE):
            return self._receive(peer, frame)
        if frame.kind not in (Kind.ACK, Kind.GAP):
            self._on_heartbeat(peer, frame)
        elif sender := self._senders.get(peer):
            react = sender.on_ack if frame.kind == Kind.ACK else sender.on_gap
            self._emit(peer, react(frame.number, frame.value, time.monotonic()))
            if sender.is_idle:
                self._changed.notify_all()
        return False

    def _receive(self, peer: str, frame: Frame) -> bool:
        receiver = self._receivers.get(peer) or self._receivers.setdefault(peer, Receiver())
        content = None
        if frame.kind == Kind.DATA:
            self.moved += frame.number == receiver.expected
            content = receiver.on_data(frame)
        if reply := receiver.reply(frame, RECEIVE_BUDGET // len(self._receivers)):
            self._emit(peer, [reply])
        if content is None:
            return False
        end = content.index(b"\n") + 1
        topic, fields = json.loads(content[:end].decode())
        if not self._takes(peer, topic):
            logging.warning("a '%s' message from %s was dropped, because only the leader may send one", topic, peer)
            return False
        del content[:end]
        self._mail.setdefault(topic, {}).setdefault(peer, deque()).append(Message(peer, fields, content))
        self._changed.notify_all()
        return bool(frame.value & BATCH)

    def _hears(self, peer: str, frame: Frame) -> bool:
        raise NotImplementedError

    def _takes(self, peer: str, topic: str) -> bool:
        return True

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        raise NotImplementedError

    def _emit(self, peer: str, frames: list[Frame]) -> None:
        for frame in frames:
            self._transmit(peer, self.number, frame)
