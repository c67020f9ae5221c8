"""The two sides of a conversation.

The leader pings the members. A ping invites a member in, and its answer has the member's status, or shows that the
process is not the one that joined.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.message import Envelope
from orchestrator.protocol.status import Status
from orchestrator.runtime.transport.conversation import CHECK_SECONDS, Conversation, TrafficByRoute, Transmit
from orchestrator.runtime.transport.window import Frame, Kind

IN_USE_SECONDS = 10
LEASE_MARGIN = 10  # beyond the leader's own patience, so that the leader is the one to say what went wrong
PAUSE_SECONDS = 1  # A longer gap between two ticks means that this process could not run.


class Membership(Conversation):
    def __init__(self, number: int, generation: int, transmit: Transmit, leader: str) -> None:
        super().__init__(number, generation, transmit)
        self.leader = leader
        self.status = Status()
        self.grace = 10.0  # seconds that the work may go on after the end, before its process gives up on it
        self.lease = math.inf  # seconds after which a silence is hopeless
        self._incarnation = os.urandom(8).hex()
        self._pinged = self._ticked = time.monotonic()

    @property
    def silence(self) -> float:
        """The leader's, in seconds in which this process could have heard it."""
        return max(0.0, self._ticked - self._pinged)

    def outranks(self, number: int, generation: int) -> bool:
        """A thawed router can deliver an old invitation late. That must not displace a conversation in use."""
        if number == self.number:
            return generation <= self.generation
        return self.is_open and number < self.number and time.monotonic() - self._pinged < IN_USE_SECONDS

    def on_tick(self, now: float) -> None:
        super().on_tick(now)
        if now - self._ticked > PAUSE_SECONDS:  # The pings of that time have yet to be read.
            self._pinged = min(now, self._pinged + now - self._ticked)
        self._ticked = now
        if now > self._pinged + self.lease:
            self.close()

    def _hears(self, peer: str, frame: Frame) -> bool:
        return peer == self.leader or frame.kind not in (Kind.PING, Kind.PONG, Kind.END)

    def _takes(self, envelope: Envelope) -> bool:
        return envelope.sender == self.leader or not envelope.is_leader_only

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        if frame.kind == Kind.END:
            self.close()
        elif frame.kind == Kind.PING:
            self._pinged, self.lease = time.monotonic(), frame.value + LEASE_MARGIN
            self.status.moved = self.moved
            traffic = self.traffic() if frame.body[0] else None
            body = json.dumps([self._incarnation, to_json(self.status), traffic])
            self._emit(peer, [Frame(Kind.PONG, frame.number, body=body.encode())])


@dataclass
class Member:
    """What the leader knows of a member's current generation."""

    silence: float = 0  # seconds in which the leader has pinged it in vain
    incarnation: str | None = None  # of the process that first answered
    has_restarted: bool = False
    answered: int = -1  # the latest ping that it answered
    status: Status = field(default_factory=Status)
    traffic: TrafficByRoute = field(default_factory=dict)

    @property
    def has_answered(self) -> bool:
        return self.incarnation is not None


class Leadership(Conversation):
    def __init__(self, transmit: Transmit, members: dict[str, str], patience: float) -> None:
        """`members` gives each one's identity, or a blank for any."""
        super().__init__(time.time_ns(), 0, transmit)
        self.members = {name: Member() for name in members}
        self.watch: Callable[[], None] = lambda: None  # It is called while waiting, and raises to give up.
        self.pings = 0
        self._identities = {name: identity.encode() for name, identity in members.items()}
        self._patience = math.ceil(patience)
        self._interval = min(1.0, max(0.1, len(members) / 80))
        self._pinged = time.monotonic() - self._interval
        self._latest_generation = 0
        self._calls_roll = False
        self._former_traffic: list[tuple[str, TrafficByRoute]] = []

    def check(self) -> None:
        self.watch()

    def start_afresh(self, names: Iterable[str]) -> int:
        """End what these members are doing, and invite them again together. Returns their new generation."""
        with self._changed:
            self._latest_generation += 1
            for name in names:
                former = self.members[name]
                self._former_traffic.append((name, former.traffic))
                self.members[name] = Member(silence=former.silence)
                self.renew(name, self._latest_generation)
            return self._latest_generation

    def roll_call(self, is_excused: Callable[[str], bool] = lambda name: False) -> None:
        """Wait until every member has answered a ping sent from now on."""

        def all_have_answered() -> bool:
            return all(member.answered >= number or is_excused(name) for name, member in self.members.items())

        with self._changed:
            self._calls_roll = True
            self._ping(time.monotonic())
            number = self.pings
        while True:
            with self._changed:
                if self._changed.wait_for(all_have_answered, CHECK_SECONDS):
                    self._calls_roll = False
                    return
            self.check()

    def members_traffic(self) -> list[tuple[str, TrafficByRoute]]:
        """What each member has received, in each of its generations."""
        return [*self._former_traffic, *((name, member.traffic) for name, member in self.members.items())]

    def on_alive(self, peer: str) -> None:
        if peer in self.members:
            self.members[peer].silence = 0

    def on_tick(self, now: float) -> None:
        super().on_tick(now)
        with self._changed:
            if self.is_open and now >= self._pinged + self._interval:
                self._ping(now)

    def close(self) -> None:
        with self._changed:
            for name in self.members:
                self._emit(name, [Frame(Kind.END, 0)])
            super().close()

    def _ping(self, now: float) -> None:
        # Time in which the leader itself could not run is nobody's silence.
        waited = min(now - self._pinged, self._interval + PAUSE_SECONDS / 2)
        self.pings += 1
        self._pinged = now
        # The traffic grows with a member's peers, so it is asked for only now and then.
        wants_traffic = bytes([self._calls_roll or self.pings % 5 == 0])
        for name, identity in self._identities.items():
            self.members[name].silence += waited
            self._emit(name, [Frame(Kind.PING, self.pings, self._patience, wants_traffic + identity)])

    def _hears(self, peer: str, frame: Frame) -> bool:
        return peer in self.members and frame.kind not in (Kind.PING, Kind.END)

    def _on_heartbeat(self, peer: str, frame: Frame) -> None:
        member = self.members[peer]
        incarnation, status, traffic = json.loads(bytes(frame.body))
        member.incarnation = member.incarnation or incarnation
        member.has_restarted |= member.incarnation != incarnation
        member.silence = 0
        if not member.has_restarted and frame.number > member.answered:
            member.answered = frame.number
            member.status = from_json(Status, status)
            member.traffic = traffic or member.traffic
            self._changed.notify_all()
