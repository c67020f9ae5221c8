"""Coordinators against simulated members that leave and come back at any moment."""

import random

import pytest

from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import Group, Privacy
from orchestrator.domain.triggers import Controls, Trigger
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, Upload
from orchestrator.protocol.orders import RoundPlan, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.aggregation.upload_gate import UploadGate

ROUNDS = 8
TRAINERS = ("a", "b", "c")


class Simulation:
    """It plays the shards, the members and the main server. `calls` has what each member will say next."""

    generation = 0

    def __init__(self, kind, group, is_large, seed):
        members = (*TRAINERS, "rowless")
        plan = RoundPlan(ROUNDS, 1, 1, {name: int(name in TRAINERS) for name in members})
        phase = Phase("p", "training", None, (), Controls(validate=Trigger(every_rounds=2)))
        order = TeamOrder(phase, seed, members, ROUNDS, ROUNDS, ROUNDS, rounds=plan, without_rows=("rowless",))
        self.upload, self.chance, self.least = Upload(["x"], 1, is_large), random.Random(seed), group.min_members
        self.calls, self.asked, self.checking, self.away = {}, {}, {}, set()
        self.collected, self.applied, self.checked = [], [], set()
        self.coordinator = kind(group, order, ServerState(), self)
        self.coordinator.on_call("a", aggregation.Create(matrix=WEIGHTS, upload=Upload(size=10**15)))
        self.calls = dict.fromkeys(members, aggregation.Barrier())

    def reply_bytes(self, matrix, is_first):
        return 1

    def command(self, command):
        if isinstance(command, aggregation.Collect):
            self.collected.append(command.contribution.member)
        elif isinstance(command, aggregation.Apply):
            assert sorted(self.collected) == sorted(each.member for each in command.contributions if each.is_collected)
            self.applied.append([each.member for each in command.contributions])
            self.collected = []
        elif isinstance(command, aggregation.SendReplies):
            for name in set(command.members) & set(self.asked):
                self.answer(name, self.asked.pop(name), command.directive)

    def answer(self, name, asked, directive):
        has_more, is_finishing = name in TRAINERS, isinstance(asked, aggregation.Finish)
        if directive.is_check:
            self.checking[name] = directive.progress.round
            self.calls[name] = asked if is_finishing else aggregation.Join(matrix=WEIGHTS, has_more=has_more)
        elif isinstance(asked, aggregation.Barrier):
            self.calls[name] = aggregation.Join(matrix=WEIGHTS, has_more=has_more)
        elif has_more and not directive.is_over:
            number = directive.progress.round
            self.calls[name] = aggregation.Push(
                matrix=WEIGHTS, upload=self.upload, iterations=1, round=number, has_more=True
            )
        elif not is_finishing:
            self.calls[name] = aggregation.Finish()

    def run(self):
        coordinator = self.coordinator
        while not coordinator.is_finished:
            assert self.calls, "everyone waits, and nothing will happen"
            joined = set(coordinator.status().joined or ()) & set(TRAINERS)
            if len(joined) > self.least and self.chance.random() < 0.2:
                self.leave(self.chance.choice(sorted(joined)))
            elif self.away and self.chance.random() < 0.4:
                self.calls[self.away.pop()] = aggregation.Join(matrix=WEIGHTS, has_more=True)
                continue
            else:
                name = self.chance.choice(sorted(self.calls))
                if name in TRAINERS and name in self.checking:
                    self.checked.add(self.checking.pop(name))
                self.asked[name] = self.calls.pop(name)
                coordinator.on_call(name, self.asked[name])
            coordinator.settle()
        return self

    def leave(self, name):
        for each in (self.calls, self.asked, self.checking):
            each.pop(name, None)
        self.away.add(name)
        self.coordinator.on_left(name, 1)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("least", [1, 2])
def test_every_round_is_made_once_from_those_whom_the_record_names(least, is_large):
    for seed in range(150):
        done = Simulation(RoundCoordinator, Group("g", "fedavg", 1, min_members=least), is_large, seed).run()
        missed = done.coordinator.status().missed
        assert len(done.applied) == ROUNDS and done.checked == {2, 4, 6, 8}, seed
        for number, members in enumerate(done.applied, start=1):
            absent = {name for name in missed if any(first <= number <= last for first, last in missed[name])}
            assert len(members) >= least and sorted(members) == sorted(set(TRAINERS) - absent), seed


class CoinSelector:
    def __init__(self, seed):
        self.chance, self.draws = random.Random(seed), []

    def select(self, finished_rounds, available):
        self.draws.append([number for number in available if self.chance.random() < 0.6])
        return self.draws[-1]


@pytest.mark.parametrize("least", [1, 2])
def test_a_private_round_is_drawn_once_and_nobody_else_trains_in_it(least):
    group = Group("g", "fedavg", 1, min_members=least, privacy=Privacy(1, 1, 1e-5))
    for seed in range(60):
        simulation = Simulation(RoundCoordinator, group, seed % 2, seed)
        selector = simulation.coordinator.selector = CoinSelector(seed)
        applied = simulation.run().applied
        assert len(applied) == len(selector.draws) == ROUNDS, seed
        for members, drawn in zip(applied, selector.draws, strict=True):
            assert len(set(members)) == len(members) and set(members) <= {TRAINERS[each] for each in drawn}, seed


def test_uploads_go_two_at_a_time_and_slow_ones_stop_counting():
    gate = UploadGate(shards=1)
    for name in ("slow", "quick", "slower", "fourth", "fifth"):
        gate.ask(name, 100 << 20)
    assert gate.allow(0) == ["slow", "quick"] and gate.allow(0.05) == []
    gate.note_arrived("quick", 0.1)
    assert gate.allow(0.1) == ["slower"] and gate.allow(0.2) == []
    assert gate.allow(1) == ["fourth", "fifth"]
