"""A named party on the network. It holds its conversations, and hands their frames to the links."""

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

from orchestrator.domain.topology import API_SERVER, MAIN_SERVER
from orchestrator.protocol.filenames import SOCKETS_FOLDER
from orchestrator.protocol.health import Health
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.transport.conversation import Conversation, Ended, Route
from orchestrator.runtime.transport.local import LocalLinks
from orchestrator.runtime.transport.roles import Leadership, Membership
from orchestrator.runtime.transport.routed import RoutedLinks
from orchestrator.runtime.transport.window import Frame, Kind

TICK_SECONDS = 0.05
_HEADER = struct.Struct("!BQQI")  # kind, conversation, number, value
_AWAITED = {"batch": "a batch", "held": "held-out rows"}
_AWAITED |= {"answer": "its group", "call": "a member", "verdict": "the main server", "ballot": "a vote"}


class Endpoint:
    def __init__(self, host: Host, name: str) -> None:
        self.name = name
        self.counters: Counter[str] = Counter()
        self._host = host
        self._leader = API_SERVER if name == MAIN_SERVER else MAIN_SERVER  # nobody else may give it work
        self._routed = RoutedLinks(host, name, self._receive_routed)
        local_peers = host.local_peers.get(name, frozenset())
        self._local = LocalLinks(host.device_folder / SOCKETS_FOLDER, name, local_peers, self._receive)
        self._conversations: dict[int, Conversation] = {}
        self._past: deque[int] = deque(maxlen=1000)
        self._membership: Membership | None = None
        self._working: Membership | None = None
        self._invitations: queue.SimpleQueue[Membership] = queue.SimpleQueue()
        self._busy = threading.Event()

    def connect(self) -> None:
        self._local.listen()  # first, so that whoever answers the leader can be reached by its peers
        self._routed.connect()
        threading.Thread(target=self._tick_forever, daemon=True).start()
        logging.info("%s is connected", self.name)

    def health(self) -> Health:
        if trouble := self._local.trouble():
            return {"waiting": trouble, "stuck": trouble}
        return {"waiting": self._routed.trouble(), "activity": self._activity()}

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
        raw = _HEADER.pack(frame.kind, conversation, frame.number, frame.value) + frame.body
        if peer in self._local.peers:
            self._local.send(peer, raw)
        else:
            is_data = frame.kind in (Kind.DATA, Kind.PROBE)  # a probe must stay behind the data that it asks about
            self._routed.send(peer, raw, is_urgent=not is_data)

    def _receive_routed(self, peer: str, raw: bytes, route: Route) -> None:
        if peer not in self._local.peers:  # or a router could speak in that peer's name
            self._receive(peer, raw, route)

    def _receive(self, peer: str, raw: bytes, route: Route = ()) -> None:
        if len(raw) < _HEADER.size:
            return
        kind, number, frame_number, value = _HEADER.unpack_from(raw)
        frame = Frame(kind, frame_number, value, memoryview(raw)[_HEADER.size :])
        if kind == Kind.PING and self._is_invitation(peer, number, frame):
            self._join(number, peer)
        self.counters["messages_received"] += 1
        self.counters["bytes_received"] += len(raw)
        if conversation := self._conversations.get(number):
            self.counters["batches_received"] += conversation.on_frame(peer, frame, route, len(raw))

    def _is_invitation(self, peer: str, number: int, ping: Frame) -> bool:
        if peer != self._leader or not self._routed.is_connected or number in self._past:
            return False
        return bytes(ping.body[1:]).decode() in ("", self._host.identity)

    def _join(self, number: int, leader: str) -> None:
        if self._membership:
            if self._membership.outranks(number):
                return
            self._membership.close()
        self._local.forget_outages()
        self._membership = Membership(number, self._transmit, leader)
        self._open(self._membership)
        self._invitations.put(self._membership)

    def _tick_forever(self) -> None:
        while True:
            self._busy.clear()
            if not self._conversations:
                self._busy.wait()
            time.sleep(TICK_SECONDS)
            self._report_outage()
            for conversation in list(self._conversations.values()):
                conversation.on_tick(time.monotonic())
                if not conversation.is_open:
                    del self._conversations[conversation.number]
                    if conversation is self._working:
                        threading.Timer(self._working.grace, self._give_up, [conversation]).start()

    def _report_outage(self) -> None:
        """By the end of the lease, the leader would have named a peer that is merely dead."""
        if membership := self._membership:
            try:
                self._local.require_reachable(membership.lease)
            except RuntimeFault as fault:
                membership.progress.setdefault("error", str(fault))

    def _give_up(self, membership: Membership) -> None:
        """Nothing can interrupt a task's endless loop or a collective, and the supervisor starts a new process."""
        if membership is self._working:
            logging.error("%s is still busy %g s after its phase ended", self.name, membership.grace)
            os._exit(1)
