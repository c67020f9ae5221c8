"""The two sides of a conversation."""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.runtime.transport.conversation import Conversation, Traffic, Transmit
from orchestrator.runtime.transport.window import Frame, Kind

IN_USE_SECONDS = 10
# A member takes these without asking who sent them, so another member could otherwise give it orders.
LEADER_TOPICS = frozenset({"run", "cancel", "prepare", "weights", "verdict", "fetch"})


class Membership(Conversation):
    def __init__(self, number: int, transmit: Transmit, leader: str) -> None:
        super().__init__(number, transmit)
        self.leader = leader
        self.progress: dict[str, Any] = {}  # the leader sees this in every answer to its ping
        self.grace = 10.0  # seconds that the work may go on after the end, before its process gives up on it
        self._incarnation = os.urandom(8).hex()
        self._pinged = time.monotonic()
        self.lease = math.inf  # seconds after which a silence is hopeless

    def outranks(self, number: int) -> bool:
        """A thawed router can deliver an old invitation late. That must not displace a conversation in use."""
        return self.is_open and number < self.number and time.monotonic() - self._pinged < IN_USE_SECONDS

    def on_tick(self, now: float) -> None:
        super().on_tick(now)
        if now > self._pinged + self.lease:
            self.close()

    def _hears(self, peer: str, frame: Frame) -> bool:
        return peer == self.leader or frame.kind not in (Kind.PING, Kind.PONG, Kind.END)

    def _takes(self, peer: str, topic: str) -> bool:
        return peer == self.leader or topic not in LEADER_TOPICS

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        if frame.kind == Kind.END:
            self.close()
        elif frame.kind == Kind.PING:
            # Longer than the leader's own patience, so that the leader is the one to say what went wrong.
            self._pinged, self.lease = time.monotonic(), frame.value + 10
            body = json.dumps(
                [self._incarnation, {**self.progress, "moved": self.moved}, self.traffic() if frame.body[0] else None]
            )
            self._emit(peer, [Frame(Kind.PONG, frame.number, body=body.encode())])


@dataclass
class Member:
    heard: float
    incarnation: str | None = None
    restarted: bool = False
    answered: int = -1  # the latest ping that it answered
    progress: dict[str, Any] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=dict)


class Leadership(Conversation):
    def __init__(self, transmit: Transmit, members: dict[str, str], patience: float) -> None:
        """`members` gives each one's identity, or a blank for any."""
        super().__init__(time.time_ns(), transmit)
        self._identities = {name: identity.encode() for name, identity in members.items()}
        self.members = {name: Member(time.monotonic()) for name in members}
        self.watch: Callable[[], None] = lambda: None  # called while waiting; raises to give up
        self._patience = math.ceil(patience)
        self._pings, self._next_ping, self._calls_roll = 0, 0.0, False

    def check(self) -> None:
        self.watch()

    def roll_call(self) -> None:
        """Wait until every member has answered a ping sent from now on."""
        with self._changed:
            self._calls_roll = True
            number = self._ping(time.monotonic())
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: all(each.answered >= number for each in self.members.values()), 0.1):
                    self._calls_roll = False
                    return
            self.check()

    def on_tick(self, now: float) -> None:
        super().on_tick(now)
        with self._changed:
            if self.is_open and now >= self._next_ping:
                self._ping(now)

    def close(self) -> None:
        with self._changed:
            for name in self.members:
                self._emit(name, [Frame(Kind.END, 0)])
            super().close()

    def _ping(self, now: float) -> int:
        self._pings += 1
        self._next_ping = now + min(1.0, max(0.1, len(self.members) / 200))
        # The traffic grows with a member's peers, so it is asked for only now and then.
        wants_traffic = bytes([self._calls_roll or self._pings % 5 == 0])
        for name, identity in self._identities.items():
            self._emit(name, [Frame(Kind.PING, self._pings, self._patience, wants_traffic + identity)])
        return self._pings

    def _hears(self, peer: str, frame: Frame) -> bool:
        return peer in self.members and frame.kind not in (Kind.PING, Kind.END)

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        member = self.members[peer]
        incarnation, progress, traffic = json.loads(bytes(frame.body))
        member.incarnation = member.incarnation or incarnation
        member.restarted |= member.incarnation != incarnation
        member.heard = time.monotonic()
        if not member.restarted and frame.number > member.answered:
            member.answered, member.progress, member.traffic = frame.number, progress, traffic or member.traffic
            self._changed.notify_all()
