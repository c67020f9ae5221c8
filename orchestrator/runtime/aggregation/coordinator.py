"""Who waits for whom in a group with servers. It decides, and the shards carry out its commands. No I/O here.

A member has one call open at a time. Between calls it is running. A push is pending until it is applied, and its
member is then held until it may go on. At a barrier a member is parked, and nobody waits for its pushes. A member with
fewer batches than others sits out the turns between them.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.domain.codec import from_json, to_json
from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.stragglers import Deadline
from orchestrator.runtime.autosave import Autosave
from orchestrator.runtime.host import RuntimeFault

WEIGHTS = ""  # the model's tensors, which go by this name among the matrices
ASYNC_LEAD = 0.1  # of the turns that the slowest member has left


@dataclass
class Call:
    member: str
    operation: str
    matrix: str | None = None
    index: list[Any] = field(default_factory=list)  # of the tensors that go with it
    is_inline: bool = False  # whether they came with it, or the servers must ask for them
    size: int = 0  # their bytes
    has_more: bool = False
    turn: int = 0  # of its latest batch, or of the one that it waits for
    weight: float = 1
    share: float = 1  # its batches, over those of the member with most
    batches: int = 0  # that it has finished since its last push
    iterations: int = 0  # that the push stands for
    lr: float | None = None
    share_of_step: float | None = None
    moment: list[int] | None = None
    is_automatic: bool = False
    trainable: list[str] | None = None


class Coordinator:
    def __init__(self, group: Group, order: TeamOrder, emit: Callable[..., None]) -> None:
        self._group, self._order, self._emit = group, order, emit
        self._members = list(order.members)
        self._in_rounds = group.sync == "bsp"
        self._deadline = Deadline(group.stragglers) if group.stragglers and self._in_rounds else None
        self._running = set(self._members)
        self._late: set[str] = set()  # still running, in a round that has closed
        self._benched: set[str] = set()  # came late, and wait for the next round
        self._finished: set[str] = set()
        self._pending: dict[str, Call] = {}
        self._held: dict[str, Call] = {}
        self._parked: dict[str, Call] = {}
        self._sitting_out: dict[str, Call] = {}
        self._declaring: dict[str, Call] = {}
        self._current: dict[str, set[str]] = {}  # for each matrix, the members that have its latest value
        self._released: dict[str, float] = {}
        self._took: dict[str, float] = {}
        self._shares: dict[str, float] = {}
        self._behind: set[str] = set()  # came late, and have not been told yet
        self._now = self._round_start = 0.0
        self._latest_turn = 0  # of the pushes that were applied
        self._bytes = 0
        self._autosave: Autosave | None = None
        self._is_meeting_due = False
        self._autosave_called: float | None = None
        saved = from_json(ServerState, order.saved or {})
        self.rounds, self.consumed, self.moment = saved.rounds, saved.consumed, saved.moment
        self.clocks = {matrix: Counter(counts) for matrix, counts in saved.clocks.items()}
        self.dropped = Counter(saved.dropped)
        self._turns = Counter(saved.turns)  # the latest that each member is done with

    def patience(self, now: float) -> float | None:
        """Seconds until `settle` has something to do though no call comes."""
        if not self._pending or (deadline := self._round_deadline()) is None:
            return None
        left = deadline - now
        return left if left > 0 or self._now <= now + left else None

    def on_call(self, call: Call, now: float) -> None:
        member, self._now = call.member, now
        # In rounds, declarations wait for each other, so that timing does not decide whose values the group takes.
        is_gathered = self._in_rounds and not self._group.stragglers
        if call.operation in ("pull", "create", "save") or (call.operation == "declare" and not is_gathered):
            self._answer_at_once(call)
            return
        was_late = member in self._late
        self._running.discard(member)
        self._late.discard(member)
        if call.operation == "push":
            self._on_push(call, was_late)
        elif call.operation == "finish":
            self._finished.add(member)
        elif call.operation == "join":
            self._held[member] = call
        elif call.operation == "declare":
            self._declaring[member] = call
        elif call.operation == "sit_out":
            self._sitting_out[member], self._turns[member] = call, call.turn - 1
        else:
            self._parked[member] = call

    def settle(self, now: float) -> None:
        self._now = now
        if self._pending or self._declaring or not self._in_rounds:
            self._wake_sitters()
        if self._declaring:
            if not self._running:
                self._settle_declarations()
            return
        if self._pending and self._may_close():
            self._close_round()
        is_anyone_on_time = len(self._running) > len(self._late)
        if self._pending:
            if not is_anyone_on_time:  # too many are missing, so those who came late get their turn now
                self._release(list(self._benched))
        elif self._is_meeting_due:
            if not self._running:
                self._meet()
        elif self._held and not self._in_rounds:
            self._release_within_bound()
        elif self._held:
            if not is_anyone_on_time:
                self._start_round()
                self._wake_sitters()
        elif not is_anyone_on_time:
            self._wake_sitters()
            if not self._running:
                self._gathered()

    def _answer_at_once(self, call: Call) -> None:
        if call.operation == "declare":
            self._emit("declare", member=call.member, index=call.index, is_inline=call.is_inline)
            return
        if call.operation == "create":
            self._current[str(call.matrix)] = set()
            self._bytes += call.size
            arguments = {key: getattr(call, key) for key in ("matrix", "member", "index", "is_inline", "trainable")}
            self._emit("create", **arguments)
        elif call.operation == "save":
            clocks = {matrix: dict(counts) for matrix, counts in self.clocks.items()}
            state = ServerState(self.rounds, self.consumed, self.moment, clocks, dict(self._turns), dict(self.dropped))
            self._emit("save", notes=to_json(state), is_automatic=call.is_automatic)
        self._reply([call.member], call.matrix if call.operation == "pull" else None, "go")

    def _settle_declarations(self) -> None:
        members = [name for name in self._members if name in self._declaring]
        for name in members:
            self._answer_at_once(self._declaring.pop(name))
        self._running.update(members)

    def _on_push(self, call: Call, was_late: bool) -> None:
        member = call.member
        self.consumed += call.batches
        self._took[member] = self._now - self._released.get(member, self._now)
        self._shares[member] = call.share
        self._holders(call.matrix).discard(member)
        self._turns[member] = call.turn - 1
        if was_late:
            self._emit("discard", member=member, is_inline=call.is_inline)
            self.dropped[member] += bool(call.index)
            self._held[member] = call
            self._behind.add(member)
            self._benched.add(member)  # it would only be late again in a round that has begun
        elif self._in_rounds:
            self._pending[member] = call
        else:
            self._apply([call])

    def _may_close(self) -> bool:
        missing = len(self._running) + len(self._benched)
        if not missing or not self._deadline or (deadline := self._round_deadline()) is None:
            return not missing
        is_time = len(self._running) == len(self._late) or self._now >= deadline
        return is_time and self._deadline.has_quorum(len(self._pending), missing)

    def _round_deadline(self) -> float | None:
        """A member is not slow for having more to do."""
        if not self._deadline or self._deadline.seconds is None:
            return None
        largest = max((self._shares.get(name, 1) for name in self._running - self._late), default=0)
        return self._round_start + max(self._deadline.seconds, self._deadline.seconds_for_all_batches * largest)

    def _close_round(self) -> None:
        # Always in the same order, since the order of a sum changes its rounding.
        calls, self._pending = [self._pending[name] for name in self._members if name in self._pending], {}
        if self._deadline:
            times = {name: self._took[name] for name in (*(call.member for call in calls), *self._benched)}
            times |= {name: max(self._took.get(name, 0), self._now - self._released[name]) for name in self._running}
            self._deadline.note_round([(time, self._shares.get(name, 1)) for name, time in times.items()])
        self._late = set(self._running)
        self._apply(calls)

    def _apply(self, calls: list[Call]) -> None:
        for matrix in dict.fromkeys(str(call.matrix) for call in calls):
            pushes = [call for call in calls if call.matrix == matrix]
            updates = [(call.member, call.weight, call.index, call.is_inline) for call in pushes if call.index]
            lr = next((call.lr for call in pushes if call.lr is not None), None)
            size = sum(call.share_of_step or 0 for call in pushes) or 1
            self._emit("apply", matrix=matrix, updates=updates, lr=lr, size=size)
            self._current[matrix] = set()
            self.clocks.setdefault(matrix, Counter()).update(call.member for call in pushes)
        for call in calls:
            self._held[call.member], self._turns[call.member] = call, call.turn
            self._latest_turn = max(self._latest_turn, call.turn)
        first = calls[0]
        if not self._in_rounds:
            self.rounds = max(self.rounds, self.clocks[str(first.matrix)][first.member])
        elif any(call.weight for call in calls) or self._group.fraction < 1:
            self.rounds += 1
        if iterations := max(call.iterations for call in calls):
            self._advance(iterations)

    def _advance(self, iterations: int) -> None:
        before, order = self.moment, self._order
        planned = max(1, order.planned)
        iteration = before.iteration + iterations if self._in_rounds else self.consumed * order.turns // planned
        self.moment = Progress(iteration, self.consumed * order.epochs // planned)
        self._autosave = self._autosave or Autosave(self._bytes, self._now)
        if self._autosave_called is None and self._autosave.is_due(before, self.moment, self._now):
            self._autosave_called, self._is_meeting_due = self._now, True
        if order.phase.controls.needs_check(before, self.moment):
            self._is_meeting_due = True

    def _start_round(self) -> None:
        able = [name for name in self._members if name in self._held and self._held[name].has_more]
        resting: set[str] = set()
        if self._group.fraction < 1 and able:
            count = min(len(able), max(1, round(self._group.fraction * len(self._members))))
            drawn = random.Random(f"{self._order.seed}/{self.rounds}").sample(able, len(able))
            # Those that have had the fewest rounds go first, or the unlucky ones would end the training alone.
            drawn.sort(key=lambda name: sum(counts[name] for counts in self.clocks.values()))
            resting = set(drawn[count:])
        self._benched.clear()
        self._round_start = self._now
        self._release([name for name in self._held if name not in resting])

    def _release_within_bound(self) -> None:
        free = [name for name, call in self._held.items() if self._is_within_bound(call)]
        if not free and not self._running:
            raise RuntimeFault("the tasks wait for each other on different matrices. Push them in the same order.")
        self._release(free)

    def _is_within_bound(self, call: Call) -> bool:
        if call.matrix is None or call.matrix not in self.clocks:
            return True
        if self._group.sync == "ssp":
            return self.clocks[call.matrix][call.member] - self._clock(call.matrix) <= self._group.staleness
        if self._order.is_paced and call.matrix == WEIGHTS:
            front = self._front()
            return self._turns[call.member] <= front + self._lead(front)
        return True

    def _front(self) -> int:
        """The turn that all are done with, of those that others wait for."""
        away = self._finished | self._late | self._benched
        away |= {name for name, call in self._parked.items() if not call.turn}  # parked at no particular turn
        return min((self._turns[name] for name in self._members if name not in away), default=self._order.turns)

    def _lead(self, front: int) -> int:
        """How many turns a member may be ahead. Under async that shrinks, so that all finish together."""
        if self._group.sync == "async":
            return max(1, int(ASYNC_LEAD * (self._order.turns - front)))
        return self._group.staleness

    def _wake_sitters(self) -> None:
        if not self._sitting_out or self._is_meeting_due:
            return
        front = self._front()
        due = [name for name in self._sitting_out if self._turns[name] <= front + self._lead(front)]
        for matrix, counts in self.clocks.items():
            caught_up = self._clock(matrix)  # or the turns that it sat out would count as lag
            for name in due:
                counts[name] = max(counts[name], caught_up)
        if due and len(self._running) == len(self._late) and not self._pending:
            self._round_start = self._now
        self._held |= {name: self._sitting_out.pop(name) for name in due}
        self._release(due)

    def _release(self, members: list[str]) -> None:
        if members and self._autosave and self._autosave_called is not None:
            self._autosave.note_saved(self._autosave_called, self._now)
            self._autosave_called = None
        behind = sorted(self._behind.intersection(members))
        for matrix in dict.fromkeys(self._held[name].matrix for name in members):
            self._reply([name for name in members if self._held[name].matrix == matrix], matrix, "go", behind=behind)
        self._behind.difference_update(members)
        for name in members:
            del self._held[name]
        self._benched.difference_update(members)
        self._run(members)

    def _gathered(self) -> None:
        """Everyone is parked, sits out or has finished."""
        if asked := [call for call in self._parked.values() if call.moment]:
            self.moment = max(self.moment, *(Progress(*call.moment or ()) for call in asked))
            self._meet()
            return
        if self._group.fraction == 1:  # otherwise the clocks say whose round it is
            for counts in self.clocks.values():  # or those with fewer batches would stay behind for good
                counts.update({name: max(counts.values()) - counts[name] for name in self._parked})
        members, matrix = (list(self._parked), None) if self._parked else (self._members, self._weights)
        self._reply(members, matrix, "go")
        self._parked.clear()
        self._round_start = self._now
        self._run(members)

    def _meet(self) -> None:
        self._reply(self._members, self._weights, "meet", is_automatic=self._autosave_called is not None)
        self._is_meeting_due = False
        for waiting in (self._held, self._parked, self._sitting_out, self._finished, self._benched):
            waiting.clear()
        self._run(self._members)

    def _run(self, members: list[str]) -> None:
        self._running.update(members)
        self._released.update(dict.fromkeys(members, self._now))

    @property
    def _weights(self) -> str | None:
        return WEIGHTS if WEIGHTS in self._current else None

    def _holders(self, matrix: str | None) -> set[str]:
        if matrix not in self._current:
            raise RuntimeFault(f"task 0 has not made the matrix '{matrix}'. Call context.create in every task.")
        return self._current[matrix]

    def _clock(self, matrix: str) -> int:
        """The pushes that all members have made, of those that may make one now."""
        counts = self.clocks.get(matrix, Counter())
        away = {*self._finished, *self._parked, *self._sitting_out}
        return min(
            (counts[name] for name in self._members if name not in away), default=max(counts.values(), default=0)
        )

    def _reply(self, members: list[str], matrix: str | None, signal: str, **more: Any) -> None:
        """The matrix goes only to those who lack its latest value."""
        holders = set(members) if matrix is None else self._holders(matrix)
        fields = {
            "signal": signal,
            "moment": self.moment,
            "consumed": self.consumed,
            "turn": self._latest_turn,
            "clock": self._clock(matrix) if matrix else 0,
            **more,
        }
        for has_it in (True, False):
            if chosen := [name for name in members if (name in holders) == has_it]:
                self._emit("reply", members=chosen, fields=fields | {"matrix": None if has_it else matrix})
        holders.update(members)
