"""A named party on the network. It carries its conversations' frames over Zenoh, and notes the routers they crossed."""

import logging
import os
import queue
import struct
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from typing import NoReturn

import zenoh

from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.links.conversation import Conversation, Ended
from orchestrator.runtime.links.network import link_trouble, open_session
from orchestrator.runtime.links.roles import Leadership, Membership
from orchestrator.runtime.links.window import Frame, Kind

TICK_SECONDS = 0.05
_HEADER = struct.Struct("!BQQIB")  # kind, conversation, number, value, length of the sender's name
_AWAITED = {"batch": "a batch", "held": "held-out rows", "go": "the others to be ready"}
_AWAITED |= {"answer": "its group", "call": "a member", "verdict": "the main server", "ballot": "a vote"}


class Endpoint:
    def __init__(self, host: Host, name: str) -> None:
        self.name = name
        self.counters: Counter[str] = Counter()
        self._host = host
        self._session: zenoh.Session | None = None
        self._publishers: dict[tuple[str, bool], zenoh.Publisher] = {}
        self._conversations: dict[int, Conversation] = {}
        self._past: deque[int] = deque(maxlen=1000)
        self._membership: Membership | None = None
        self._working: Membership | None = None
        self._invitations: queue.SimpleQueue[Membership] = queue.SimpleQueue()
        self._busy = threading.Event()
        self._stamps = zenoh.TimestampInstrumentationBuilder().set_route(True).build()
        self._signature = name.encode()

    def connect(self) -> None:
        session = open_session(self._host)
        self._subscriber = session.declare_subscriber(f"to/{self.name}", self._on_sample)
        self._session = session
        threading.Thread(target=self._tick_forever, daemon=True).start()
        logging.info("%s is connected", self.name)

    def health(self) -> dict[str, str | None]:
        return {"waiting": link_trouble(self._host, self._session), "activity": self._activity()}

    def _activity(self) -> str | None:
        for conversation in list(self._conversations.values())[-1:]:
            if awaited := conversation.awaited:
                topic, sender, since = awaited
                what = _AWAITED.get(topic, f"the '{topic}' message")
                return f"{self.name} has waited {time.monotonic() - since:.0f} s for {what}" + f" from {sender}" * bool(
                    sender
                )
            return "in a run"
        return None

    def lead(self, members: dict[str, str], patience: float) -> Leadership:
        leadership = Leadership(self._transmit, members, patience)
        self._open(leadership)
        return leadership

    def serve(self, work: Callable[[Membership], None]) -> NoReturn:
        """Do `work` in each conversation that this endpoint is invited to. The leader hears of any failure."""
        while True:
            self._working = None
            membership = self._working = self._invitations.get()
            try:
                work(membership)
            except Ended:
                pass
            except RuntimeFault as fault:
                logging.error("%s: %s", self.name, fault)
                membership.progress["error"] = str(fault)
            except Exception:
                traceback.print_exc()
                membership.progress["error"] = traceback.format_exc(limit=-5)[-4000:].rstrip()

    def _open(self, conversation: Conversation) -> None:
        self._conversations[conversation.number] = conversation
        self._past.append(conversation.number)
        self._busy.set()

    def _transmit(self, peer: str, conversation: int, frame: Frame) -> None:
        is_data = frame.kind in (Kind.DATA, Kind.PROBE)  # a probe must stay behind the data that it asks about
        publisher = self._publishers.get((peer, is_data)) or self._declare(peer, is_data)
        header = _HEADER.pack(frame.kind, conversation, frame.number, frame.value, len(self._signature))
        try:
            publisher.put(b"".join((header, self._signature, frame.body)), timestamp_instrumentation=self._stamps)
        except zenoh.ZError as error:
            logging.warning("a frame to %s was not sent, and will be again if it matters: %s", peer, error)

    def _declare(self, peer: str, is_data: bool) -> zenoh.Publisher:
        assert self._session
        self._publishers[peer, is_data] = self._session.declare_publisher(
            f"to/{peer}",
            priority=zenoh.Priority.DATA if is_data else zenoh.Priority.INTERACTIVE_HIGH,
            congestion_control=zenoh.CongestionControl.DROP,
        )
        return self._publishers[peer, is_data]

    def _on_sample(self, sample: zenoh.Sample) -> None:
        raw = sample.payload.to_bytes()
        kind, number, frame_number, value, name_length = _HEADER.unpack_from(raw)
        start = _HEADER.size + name_length
        peer = raw[_HEADER.size : start].decode()
        if (
            kind == Kind.PING
            and self._session
            and number not in self._past
            and raw[start + 1 :].decode() in ("", self._host.seat)
        ):
            self._join(number, peer)
        self.counters["messages_received"] += 1
        self.counters["bytes_received"] += len(raw)
        if conversation := self._conversations.get(number):
            frame = Frame(kind, frame_number, value, memoryview(raw)[start:])
            self.counters["batches_received"] += conversation.on_frame(peer, frame, _route(sample), len(raw))

    def _join(self, number: int, leader: str) -> None:
        if self._membership:
            if self._membership.outranks(number):
                return
            self._membership.close()
        self._membership = Membership(number, self._transmit, leader)
        self._open(self._membership)
        self._invitations.put(self._membership)

    def _tick_forever(self) -> None:
        while True:
            self._busy.clear()
            if not self._conversations:
                self._busy.wait()
            time.sleep(TICK_SECONDS)
            for conversation in list(self._conversations.values()):
                conversation.on_tick(time.monotonic())
                if not conversation.is_open:
                    del self._conversations[conversation.number]
                    if conversation is self._working:
                        threading.Timer(self._working.grace, self._give_up, [conversation]).start()

    def _give_up(self, membership: Membership) -> None:
        """Nothing can interrupt a task's endless loop or a collective, and the supervisor starts a new process."""
        if membership is self._working:
            logging.error("%s is still busy %g s after its phase ended", self.name, membership.grace)
            os._exit(1)


def _route(sample: zenoh.Sample) -> tuple[bytes, ...]:
    stack = sample.timestamp_stack
    stamps = (record.timestamp() for record in stack.records) if stack else ()
    return tuple(bytes(stamp.get_id()) for stamp in stamps if isinstance(stamp, zenoh.Timestamp))
