"""A named party on the network. It holds its conversations, and hands their frames to the links."""

import logging
import math
import os
import queue
import struct
import threading
import time
import traceback
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import NoReturn

from orchestrator.domain.topology import API_SERVER, MAIN_SERVER
from orchestrator.protocol.filenames import SOCKETS_FOLDER
from orchestrator.protocol.health import Health
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.secret_text import shortened
from orchestrator.runtime.transport.conversation import Conversation, Ended, Route
from orchestrator.runtime.transport.local import LocalLinks
from orchestrator.runtime.transport.roles import Leadership, Membership
from orchestrator.runtime.transport.routed import RoutedLinks
from orchestrator.runtime.transport.window import Frame, Kind

TICK_SECONDS = 0.05
LINGER_SECONDS = 0.5  # that work may take to notice the end of its conversation, before it counts as stuck
HEADER = struct.Struct("!BQQII")  # kind, conversation, number, value, generation


def alive_frame() -> bytes:
    """For a client to send to the main server in the name of a worker that lives but cannot answer."""
    return HEADER.pack(Kind.ALIVE, 0, 0, 0, 0)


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
        self._past: deque[tuple[int, int]] = deque(maxlen=1000)  # conversations and generations
        self._membership: Membership | None = None
        self._working: Membership | None = None
        self._invitations: queue.SimpleQueue[Membership] = queue.SimpleQueue()
        self._busy = threading.Event()
        self._joining = threading.RLock()
        self._ended = math.inf  # when the conversation of the work in hand was seen to have ended

    def connect(self) -> None:
        self._local.listen()  # first, so that whoever answers the leader can be reached by its peers
        self._routed.connect()
        threading.Thread(target=self._tick_forever, daemon=True).start()
        logging.info("%s is connected", self.name)

    def health(self) -> Health:
        if trouble := self._local.trouble():
            return {"waiting": trouble, "stuck": trouble}
        if (working := self._working) and not working.is_open and time.monotonic() - self._ended > LINGER_SECONDS:
            return {"waiting": f"{self.name} is still busy with a phase that has ended"}
        return {"waiting": self._routed.trouble(), "activity": self._activity()}

    def _activity(self) -> str | None:
        conversations = list(self._conversations.values())
        if not conversations:
            return None
        wait = conversations[-1].wait
        if not wait:
            return "in a run"
        origin = f" from {wait.sender}" if wait.sender else ""
        return f"{self.name} has waited {time.monotonic() - wait.since:.0f} s for {wait.what}{origin}"

    def lead(self, members: dict[str, str], patience: float) -> Leadership:
        leadership = Leadership(self._transmit, members, patience)
        self._open(leadership)
        return leadership

    def serve(self, work: Callable[[Membership], None]) -> NoReturn:
        """Do `work` in each conversation that this endpoint is invited to. The leader hears of any failure."""
        while True:
            self._working = None
            membership = self._invitations.get()
            self._ended, self._working = math.inf, membership
            try:
                work(membership)
            except Ended:
                pass
            except RuntimeFault as fault:
                logging.error("%s: %s", self.name, fault)
                membership.status.error = str(fault)
            except Exception:
                traceback.print_exc()
                membership.status.error = shortened(traceback.format_exc(limit=-5).rstrip(), 4000)

    def _open(self, conversation: Conversation) -> None:
        with self._joining:
            self._conversations[conversation.number] = conversation
            self._past.append((conversation.number, conversation.generation))
        self._busy.set()

    def _transmit(self, peer: str, conversation: int, generation: int, frame: Frame) -> None:
        raw = HEADER.pack(frame.kind, conversation, frame.number, frame.value, generation) + frame.body
        if peer in self._local.peers:
            self._local.send(peer, raw)
        else:
            is_data = frame.kind in (Kind.DATA, Kind.PROBE)  # a probe must stay behind the data that it asks about
            self._routed.send(peer, raw, is_urgent=not is_data)

    def _receive_routed(self, peer: str, raw: bytes, route: Route) -> None:
        if peer not in self._local.peers:  # or a router could speak in that peer's name
            self._receive(peer, raw, route)

    def _receive(self, peer: str, raw: bytes, route: Route = ()) -> None:
        if len(raw) < HEADER.size:
            return
        kind, number, frame_number, value, generation = HEADER.unpack_from(raw)
        frame = Frame(kind, frame_number, value, memoryview(raw)[HEADER.size :])
        if kind == Kind.PING:
            with self._joining:
                if self._is_invitation(peer, number, generation, frame):
                    self._join(number, generation, peer)
        elif kind == Kind.ALIVE:
            for each in list(self._conversations.values()):
                each.on_alive(peer)
        self.counters["messages_received"] += 1
        self.counters["bytes_received"] += len(raw)
        if conversation := self._conversations.get(number):
            self.counters["batches_received"] += conversation.on_frame(peer, generation, frame, route, len(raw))

    def _is_invitation(self, peer: str, number: int, generation: int, ping: Frame) -> bool:
        if peer != self._leader or not self._routed.is_connected or (number, generation) in self._past:
            return False
        if self._membership and self._membership.outranks(number, generation):
            return False
        return bytes(ping.body[1:]).decode() in ("", self._host.identities.get(self.name))

    def _join(self, number: int, generation: int, leader: str) -> None:
        if self._membership:
            self._membership.close()
        self._local.forget_outages()
        self._membership = Membership(number, generation, self._transmit, leader)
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
            self._clear_away_closed()

    def _clear_away_closed(self) -> None:
        with self._joining:
            for number, conversation in list(self._conversations.items()):
                if not conversation.is_open:
                    del self._conversations[number]
        working = self._working
        if working and not working.is_open and self._ended == math.inf:
            self._ended = time.monotonic()
            threading.Timer(working.grace, self._give_up, [weakref.ref(working)]).start()

    def _report_outage(self) -> None:
        """By the end of the lease, the leader would have named a peer that is merely dead."""
        if membership := self._membership:
            try:
                self._local.require_reachable(membership.lease)
            except RuntimeFault as fault:
                membership.status.error = membership.status.error or str(fault)

    def _give_up(self, reference: "weakref.ref[Membership]") -> None:
        """Nothing can interrupt a task's endless loop or a collective, and the supervisor starts a new process."""
        membership = reference()
        if membership and membership is self._working:
            logging.error("%s is still busy %g s after its phase ended", self.name, membership.grace)
            os._exit(1)
