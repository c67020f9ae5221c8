"""Exactly-once, in-order delivery between two endpoints, over a network that may drop frames. No I/O here.

Zenoh loses messages without a word when a router dies or a receiver stalls. So frames are numbered, acknowledged
cumulatively and kept until then. After a silence the sender asks with a small probe, which travels behind the data,
and resends only if the answer shows a gap: a slow link is never flooded with copies.
"""

from collections import deque
from enum import IntEnum
from typing import NamedTuple

CHUNK = 60_000  # fits one Zenoh batch
RECEIVE_BUDGET = 4 << 20  # bytes in flight to one endpoint, from all its peers together
FIRST_PROBE, LONGEST_PROBE = 0.2, 1.0
QUEUEING_SECONDS = 0.3  # what the window may add to a round trip, so that heartbeats never wait long behind data
LONGEST_DISTANCE = 1.5  # Seconds. A round trip beyond this is always taken for the queue of other senders.
_FRAME_COST = 200  # what a frame takes of the window, beyond its body


class Kind(IntEnum):
    DATA = 0  # value: flags
    ACK = 1  # number: the next frame expected; value: the window granted
    PROBE = 2  # number: the next frame to be sent; value: the sender's attempt
    GAP = 3  # number: the first frame missing; value: the probe's attempt
    PING = 4  # value: the leader's patience in seconds
    PONG = 5  # number: the ping's
    END = 6
    ALIVE = 7  # from a worker's client, in its name, and in no conversation


LAST, WANTS_ACK, BATCH = 1, 2, 4  # The flags hold BATCH once for each batch in the message.


class Frame(NamedTuple):
    kind: int
    number: int
    value: int = 0
    body: bytes | memoryview = b""


class Sender:
    def __init__(self) -> None:
        self._queued: deque[tuple[int, bytes | memoryview]] = deque()
        self._unacked: deque[tuple[int, bytes | memoryview]] = deque()
        self._first = 0  # the number of the oldest frame not yet acknowledged
        self._in_flight = self._unasked = self._attempt = 0
        self._window = self._granted = CHUNK
        self._timed: tuple[int, float] | None = None
        self._distance = LONGEST_DISTANCE  # the shortest round trip so far, which no smaller window would shorten
        self._sounded: float | None = None  # when the probe that measures it was sent
        self._heard, self._probe_after = 0.0, FIRST_PROBE

    @property
    def is_idle(self) -> bool:
        return not self._unacked and not self._queued

    def push(self, header: bytes, payload: bytes, flags: int, now: float) -> list[Frame]:
        pieces: list[bytes | memoryview]
        if len(header) + len(payload) <= CHUNK:
            pieces = [header + payload]
        else:
            views = memoryview(header), memoryview(payload)
            pieces = [view[start : start + CHUNK] for view in views for start in range(0, len(view), CHUNK)]
        self._queued.extend((0, piece) for piece in pieces[:-1])
        self._queued.append((LAST | flags | WANTS_ACK * (len(pieces) > 1), pieces[-1]))  # which frees a large message
        return self._fill(now)

    def on_ack(self, expected: int, granted: int, now: float) -> list[Frame]:
        self._granted = granted
        if self._sounded is not None:
            self._distance = min(self._distance, now - self._sounded)
        self._release(expected, now)
        if self._timed and expected > self._timed[0]:
            self._resize(round_trip=now - self._timed[1])
            self._timed = None
        return self._fill(now)

    def on_gap(self, expected: int, attempt: int, now: float) -> list[Frame]:
        if attempt != self._attempt:
            return []  # answers a probe from before the last resend
        self._attempt += 1
        self._release(expected, now)
        self._queued.extendleft(reversed(self._unacked))
        self._unacked.clear()
        self._in_flight, self._window, self._timed, self._probe_after = 0, CHUNK, None, FIRST_PROBE
        self._distance = LONGEST_DISTANCE  # The frames may take another route now.
        return self._fill(now)

    def on_tick(self, now: float) -> list[Frame]:
        if not self._unacked or now - self._heard < self._probe_after:
            return []
        self._heard, self._probe_after = now, min(2 * self._probe_after, LONGEST_PROBE)
        return [Frame(Kind.PROBE, self._first + len(self._unacked), self._attempt)]

    def _resize(self, round_trip: float) -> None:
        """Towards the window that keeps the link busy with QUEUEING_SECONDS of data waiting, at most twofold."""
        self._distance = min(self._distance, round_trip)
        wanted = self._distance + QUEUEING_SECONDS
        factor = 2.0 if round_trip < wanted / 2 else max(0.5, wanted / round_trip)
        self._window = min(max(CHUNK, int(factor * self._window)), RECEIVE_BUDGET)

    def _release(self, expected: int, now: float) -> None:
        while self._first < expected:
            self._first += 1
            self._heard, self._probe_after = now, FIRST_PROBE
            if self._unacked:
                self._in_flight -= len(self._unacked.popleft()[1]) + _FRAME_COST
            else:
                self._queued.popleft()  # it was about to be resent, and has arrived by another route

    def _fill(self, now: float) -> list[Frame]:
        frames: list[Frame] = []
        limit = min(self._window - self._window % CHUNK, self._granted)  # Any part of a chunk would admit all of it.
        if not self._unacked:
            self._heard = now
        if self._sounded is None and self._queued:  # Ahead of all data, a probe takes only the time of the way itself.
            self._sounded = now
            frames.append(Frame(Kind.PROBE, self._first, self._attempt))
        while self._queued and self._in_flight < limit:
            flags, body = item = self._queued.popleft()
            number = self._first + len(self._unacked)
            self._unacked.append(item)
            self._in_flight += len(body) + _FRAME_COST
            self._unasked += len(body) + _FRAME_COST
            if self._unasked >= limit // 4 or self._in_flight >= limit:
                flags, self._unasked = flags | WANTS_ACK, 0
                self._timed = self._timed or (number, now)
            frames.append(Frame(Kind.DATA, number, flags, body))
        return frames


class Receiver:
    def __init__(self) -> None:
        self.expected = 0
        self._partial = bytearray()

    def on_data(self, frame: Frame) -> bytearray | None:
        """Returns the message that this frame completes. A frame out of turn is dropped."""
        if frame.number != self.expected:
            return None
        self.expected += 1
        self._partial += frame.body
        if not frame.value & LAST:
            return None
        message, self._partial = self._partial, bytearray()
        return message

    def reply(self, frame: Frame, grant: int) -> Frame | None:
        if frame.kind == Kind.PROBE and frame.number > self.expected:
            return Frame(Kind.GAP, self.expected, frame.value)
        if frame.kind == Kind.PROBE or frame.value & WANTS_ACK:
            return Frame(Kind.ACK, self.expected, grant)
        return None
