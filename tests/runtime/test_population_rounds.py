"""The dealing of participants, against simulated members that leave and come back at any moment."""

import random
from collections import Counter, deque

import pytest

from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import Aggregation, Group
from orchestrator.domain.triggers import Controls, Trigger
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, CohortPush, Contribution, Upload
from orchestrator.protocol.orders import RoundPlan, TeamOrder
from orchestrator.protocol.population import Population
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.dealer import Dealer
from orchestrator.runtime.aggregation.population import PopulationCoordinator

MEMBERS, ROUNDS = ("a", "b", "c"), 6
POPULATION = Population("s", (9, 1, 4, 30, 2, 2, 7, 1, 12, 5, 3, 8), 2, local_epochs=1, every=10, has_homes=False)


class Simulation:
    """It plays the shards and the members. An upload's index names the participants whose updates it has."""

    generation = 0

    def __init__(self, seed, sees_each, is_large, with_state):
        aggregate = Aggregation("median") if sees_each else None
        group = Group("fed", "fedavg", 10, fraction=0.5, min_members=1, participants=12, aggregate=aggregate)
        phase = Phase("p", "training", None, (), Controls(validate=Trigger(every_rounds=2)))
        plan = RoundPlan(ROUNDS, 15, 15, dict.fromkeys(MEMBERS, 15))
        order = TeamOrder(phase, seed, MEMBERS, 0, 15 * ROUNDS, ROUNDS, rounds=plan, population=POPULATION)
        self.sees_each, self.is_large, self.with_state = sees_each, is_large, with_state
        self.calls, self.asked, self.parts = {}, {}, {name: deque() for name in MEMBERS}
        self.summed, self.applied, self.keepers, self.told = [], [], {}, {}
        self.coordinator = PopulationCoordinator(group, order, ServerState(), self)
        self.coordinator.on_call("a", aggregation.Create(matrix=WEIGHTS, upload=Upload(size=10**15)))
        self.calls = dict.fromkeys(MEMBERS, aggregation.Barrier())

    def reply_bytes(self, matrix, is_first):
        return 1

    def command(self, command):
        if isinstance(command, aggregation.Collect):
            self.add(command.contribution)
        elif isinstance(command, aggregation.Apply):
            for each in command.contributions:
                if not each.is_collected:
                    self.add(each)
            assert sum(each.weight for each in command.contributions) == len(self.summed)
            self.count_round()
        elif isinstance(command, aggregation.Forget):
            self.parts[command.member].clear()
        elif isinstance(command, aggregation.SendReplies):
            for name in set(command.members) & set(self.asked):
                self.calls[name] = self.next_call(name, self.asked.pop(name), command.directive)

    def add(self, contribution):
        assert self.parts[contribution.member].popleft() == contribution.upload.index
        self.summed += [(number, contribution.member) for number in contribution.upload.index]

    def count_round(self):
        before = Counter(number for numbers in self.applied for number in numbers)
        for number, member in self.summed:
            assert self.told[number] == before[number]
            assert number not in self.with_state or self.keepers.setdefault(number, member) == member
        self.applied.append(sorted(number for number, _ in self.summed))
        self.summed = []

    def next_call(self, name, asked, directive):
        if directive.is_over and not directive.is_check:
            return aggregation.Finish()
        if name not in directive.cohorts:
            return aggregation.Join(matrix=WEIGHTS, has_more=True)
        self.told |= dict(directive.cohorts[name])
        numbers = [each.number for each in directive.cohorts[name]]
        return CohortPush(
            matrix=WEIGHTS,
            has_more=True,
            iterations=15,
            upload=Upload() if self.sees_each else Upload(numbers, 1, self.is_large),
            weight=len(numbers),
            participants=numbers,
            updates=[Contribution(name, Upload([number])) for number in numbers if self.sees_each],
            size_of_updates=len(numbers),
            with_state=[number for number in numbers if number in self.with_state],
        )

    def run(self, chance, fault_rate):
        coordinator = self.coordinator
        while not coordinator.is_finished:
            name, present = chance.choice(MEMBERS), coordinator.attendance.present
            can_be_spared = name in present and len(present) + len(coordinator.returning) > 1
            if coordinator.has_started and can_be_spared and chance.random() < fault_rate:
                self.asked.pop(name, None)
                self.calls[name] = aggregation.Join(matrix=WEIGHTS, has_more=True)
                coordinator.on_left(name, 1)
            elif name in self.calls:
                call = self.asked[name] = self.calls.pop(name)
                if isinstance(call, CohortPush):
                    self.parts[name] += [each.upload.index for each in call.updates or [call]]
                coordinator.on_call(name, call)
            coordinator.settle()
            assert self.calls or coordinator.is_finished, "all wait for each other"
        assert len(self.applied) == ROUNDS and coordinator.bytes.up == sum(map(len, self.applied))
        assert list(coordinator.unreported_draws.values()) == self.applied
        return self.applied


@pytest.mark.parametrize(("sees_each", "is_large"), [(False, False), (False, True), (True, False)])
def test_faults_change_no_round_of_participants_without_state(sees_each, is_large):
    for seed in range(10):
        drawn = [sorted(random.Random(f"{seed}/p/fed/{number}").sample(range(12), 6)) for number in range(ROUNDS)]
        assert Simulation(seed, sees_each, is_large, with_state=()).run(random.Random(seed), 0.2) == drawn


@pytest.mark.parametrize("sees_each", [False, True])
def test_a_participant_with_state_is_run_only_where_that_is_and_once_in_a_round(sees_each):
    for seed in range(10):
        rounds = Simulation(seed, sees_each, False, with_state=range(8)).run(random.Random(seed), 0.2)
        assert all(0 < len(numbers) == len(set(numbers)) <= 6 for numbers in rounds)


def test_the_work_is_spread_by_batches_and_not_by_participants():
    cohorts = Dealer(POPULATION, MEMBERS, keepers={}).deal(range(12), list(MEMBERS))
    assert sorted(sum(map(POPULATION.batches_in_round, cohort)) for cohort in cohorts.values()) == [15, 15, 15]
