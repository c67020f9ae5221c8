"""Who waits for whom in a group with servers. It decides, and the shards carry out its commands. No I/O here.

A member has one call open at a time. Between calls it is running. A push is pending until it is applied, and its
member is then held until it may go on. At a barrier a member is parked, and nobody waits for its pushes.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from orchestrator.formats.topology import Group
from orchestrator.formats.triggers import Controls, Moment
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.strategies.stragglers import Deadline

WEIGHTS = ""  # the model's own matrix
SAVING_SHARE = 0.05  # of the time, for the checkpoints that nobody asked for
_SAVED = ("rounds", "consumed", "moment", "clocks", "dropped")


@dataclass
class Call:
    member: str
    operation: str
    matrix: str | None
    is_inline: bool
    has_more: bool
    weight: int = 1
    batches: int = 0
    lr: float | None = None
    trainable: int = 0
    is_restartable: bool = False
    moment: list[int] | None = None


class Coordinator:
    def __init__(self, group: Group, controls: Controls, order: dict[str, Any], emit: Callable[..., None]) -> None:
        self._group, self._controls, self._order, self._emit = group, controls, order, emit
        self._members: list[str] = order["members"]
        self._in_rounds = group.sync == "bsp"
        self._deadline = Deadline(group.stragglers) if group.stragglers and self._in_rounds else None
        self._running, self._late, self._benched, self._finished = (
            set(self._members),
            set[str](),
            set[str](),
            set[str](),
        )
        self._pending: dict[str, Call] = {}
        self._held: dict[str, Call] = {}
        self._parked: dict[str, Call] = {}
        self._current: dict[str, set[str]] = {}  # for each matrix, the members that have its latest value
        self._released: dict[str, float] = {}
        self._took: dict[str, float] = {}
        self._now = self._round_start = 0.0
        self._meeting: tuple[bool, float] | None = None  # one that is called: whether it is automatic, and when
        self._met: float | None = None  # when the one in progress was called
        self._next_save: float | None = None
        saved = order["resumes"] or {}
        self.rounds, self.consumed = saved.get("rounds", 0), saved.get("consumed", 0)
        self.moment = Moment(*saved.get("moment", ()))
        self.clocks = {matrix: Counter[str](counts) for matrix, counts in saved.get("clocks", {}).items()}
        self.dropped = Counter[str](saved.get("dropped", {}))

    def patience(self, now: float) -> float | None:
        """Seconds until `settle` has something to do though no call comes."""
        if not self._pending or not self._deadline or self._deadline.seconds is None:
            return None
        left = self._round_start + self._deadline.seconds - now
        return left if left > 0 or self._now <= now + left else None

    def on_call(self, call: Call, now: float) -> None:
        member, self._now = call.member, now
        if call.operation in ("pull", "create", "save"):
            return self._answer_at_once(call)
        was_late = member in self._late
        self._running.discard(member)
        self._late.discard(member)
        if call.operation == "push":
            self._on_push(call, was_late)
        elif call.operation == "finish":
            self._finished.add(member)
        else:
            (self._held if call.operation == "join" else self._parked)[member] = call

    def settle(self, now: float) -> None:
        self._now = now
        if self._pending and self._may_close():
            self._close_round()
        on_time = len(self._running) - len(self._late)
        if self._pending:
            if not on_time:  # too many are missing, so those who came late get their turn now
                self._release(list(self._benched))
        elif self._meeting:
            if not self._running:
                self._meet(*self._meeting)
        elif self._held and not self._in_rounds:
            self._release_within_bound()
        elif self._held:
            if not on_time:
                self._start_round()
        elif not self._running:
            self._gathered()

    def _answer_at_once(self, call: Call) -> None:
        if call.operation == "create":
            self._current[str(call.matrix)] = set()
            self._emit(
                "create", matrix=call.matrix, member=call.member, is_inline=call.is_inline, trainable=call.trainable
            )
        elif call.operation == "save":
            self._emit("save", notes={key: getattr(self, key) for key in _SAVED})
        self._reply([call.member], call.matrix if call.operation == "pull" else None, "go")

    def _on_push(self, call: Call, was_late: bool) -> None:
        member = call.member
        self.consumed += call.batches
        self._took[member] = self._now - self._released.get(member, self._now)
        self._holders(call.matrix).discard(member)
        if was_late:
            self._emit("discard", member=member, is_inline=call.is_inline)
            self.dropped[member] += 1
            self._held[member] = call
            self._benched.add(member)  # it would only be late again in a round that has begun
        elif self._in_rounds:
            self._pending[member] = call
        else:
            self._apply([call])

    def _may_close(self) -> bool:
        missing = len(self._running) + len(self._benched)
        if not missing or not self._deadline or self._deadline.seconds is None:
            return not missing
        is_time = len(self._running) == len(self._late) or self._now >= self._round_start + self._deadline.seconds
        return is_time and self._deadline.has_quorum(len(self._pending), missing)

    def _close_round(self) -> None:
        # Always in the same order, since the order of a sum changes its rounding.
        calls, self._pending = [self._pending[name] for name in self._members if name in self._pending], {}
        if self._deadline:
            times = [self._took[name] for name in (*(call.member for call in calls), *self._benched)]
            times += [max(self._took.get(name, 0), self._now - self._released[name]) for name in self._running]
            self._deadline.note_round(times)
        self._late = set(self._running)
        self._apply(calls)

    def _apply(self, calls: list[Call]) -> None:
        for matrix in dict.fromkeys(str(call.matrix) for call in calls):
            pushes = [call for call in calls if call.matrix == matrix]
            sources = [(call.member, call.weight) for call in pushes]
            self._emit("apply", matrix=matrix, sources=sources, is_inline=pushes[0].is_inline, lr=pushes[0].lr)
            self._current[matrix] = set()
            self.clocks.setdefault(matrix, Counter()).update(call.member for call in pushes)
        self._held |= {call.member: call for call in calls}
        first = calls[0]
        self.rounds = (
            self.rounds + 1 if self._in_rounds else max(self.rounds, self.clocks[str(first.matrix)][first.member])
        )
        if batches := max(call.batches for call in calls):
            before = self.moment
            iteration = (
                before.iteration + batches
                if self._in_rounds
                else self.consumed * self._order["longest"] // self._order["planned"]
            )
            self.moment = Moment(iteration, self.consumed * self._order["epochs"] // max(1, self._order["planned"]))
            self._next_save = self._next_save or self._now + self._order["save_seconds"]
            saves = first.is_restartable and self._now > self._next_save
            if not self._meeting and (saves or self._controls.needs_check(before, self.moment)):
                self._meeting = saves, self._now

    def _start_round(self) -> None:
        able = [name for name in self._members if name in self._held and self._held[name].has_more]
        resting = set[str]()
        if self._group.fraction < 1 and able:
            count = min(len(able), max(1, round(self._group.fraction * len(self._members))))
            resting = set(able) - set(random.Random(f"{self._order['seed']}/{self.rounds}").sample(able, count))
        self._benched.clear()
        self._round_start = self._now
        self._release([name for name in self._held if name not in resting])

    def _release_within_bound(self) -> None:
        slowest = {matrix: self._clock(matrix) for matrix in self.clocks} if self._group.sync == "ssp" else {}
        free = [
            name
            for name, call in self._held.items()
            if call.matrix is None
            or call.matrix not in slowest
            or self.clocks[call.matrix][name] - slowest[call.matrix] <= self._group.staleness
        ]
        if not free and not self._running:
            raise RuntimeFault("the tasks wait for each other on different matrices. Push them in the same order.")
        self._release(free)

    def _release(self, members: list[str]) -> None:
        if members and self._met is not None:
            self._next_save = self._now + max(self._order["save_seconds"], (self._now - self._met) / SAVING_SHARE)
            self._met = None
        for matrix in dict.fromkeys(self._held[name].matrix for name in members):
            self._reply([name for name in members if self._held[name].matrix == matrix], matrix, "go")
        for name in members:
            del self._held[name]
        self._benched.difference_update(members)
        self._run(members)

    def _gathered(self) -> None:
        """Everyone is parked or has finished."""
        if asked := [Moment(*call.moment) for call in self._parked.values() if call.moment]:
            self.moment = max(self.moment, *asked)
            return self._meet(False, None)
        for counts in self.clocks.values():  # or those with fewer batches would stay behind for good
            counts.update({name: max(counts.values()) - counts[name] for name in self._parked})
        members, matrix = (list(self._parked), None) if self._parked else (self._members, self._weights)
        self._reply(members, matrix, "go")
        self._parked.clear()
        self._round_start = self._now
        self._run(members)

    def _meet(self, is_automatic: bool, called: float | None) -> None:
        self._reply(self._members, self._weights, "meet", is_automatic=is_automatic)
        self._meeting, self._met = None, called if is_automatic else None
        for waiting in (self._held, self._parked, self._finished, self._benched):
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
        """The pushes that all members have made, of those that may yet make more."""
        counts = self.clocks.get(matrix, Counter())
        active = (name for name in self._members if name not in self._finished and name not in self._parked)
        return min((counts[name] for name in active), default=max(counts.values(), default=0))

    def _reply(self, members: list[str], matrix: str | None, signal: str, **more: Any) -> None:
        """The matrix goes only to those who lack its latest value."""
        holders = set(members) if matrix is None else self._holders(matrix)
        fields = {
            "signal": signal,
            "moment": self.moment,
            "consumed": self.consumed,
            "clock": self._clock(matrix) if matrix else 0,
            **more,
        }
        for has_it in (True, False):
            if chosen := [name for name in members if (name in holders) == has_it]:
                self._emit("reply", members=chosen, fields=fields | {"matrix": None if has_it else matrix})
        holders.update(members)
