"""The coordinator against simulated members of any speed, on a simulated clock."""

import heapq
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import Group, Stragglers
from orchestrator.domain.triggers import Controls, Trigger
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, Upload
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.strategies.parameter_server.asynchronous import AsynchronousCoordinator
from tests.support.fast import examples


class Shards:
    generation = 0

    def __init__(self, command):
        self.command = command

    def reply_bytes(self, matrix, is_first):
        return 1


def simulate(group, speeds, batches, checks=None):
    """Returns the seconds taken, the members of each applied round, the coordinator, and the widest lead seen."""
    names = [f"m{n}" for n in range(len(speeds))]
    left, pushed, rounds, agenda = dict(zip(names, batches, strict=True)), Counter(), [], []
    open_calls, now, widest, pool = {}, 0.0, 0, sum(batches)

    def obey(command):
        nonlocal widest, pool
        if isinstance(command, aggregation.Apply):
            rounds.append([each.member for each in command.contributions])
        if not isinstance(command, aggregation.SendReplies) or not open_calls:
            return
        for name in command.members:
            if command.directive.is_check:
                open_calls[name] = "finish" if open_calls[name] == "finish" else "join"
            elif open_calls[name] == "finish":
                del open_calls[name]
                continue
            elif pool if group.stragglers else left[name]:
                active = [pushed[other] for other in names if left[other] or open_calls.get(other) == "push"]
                widest = max(widest, pushed[name] - min(active, default=0))
                left[name], pool, open_calls[name] = left[name] - 1, pool - 1, "push"
            else:
                open_calls[name] = "finish"
            heapq.heappush(agenda, (now + speeds[names.index(name)] * (open_calls[name] == "push"), name))

    def call_of(name):
        has_more = bool(pool if group.stragglers else left[name])
        if open_calls[name] == "push":
            return aggregation.Push(matrix=WEIGHTS, upload=Upload(["x"]), has_more=has_more, batches=1, iterations=1)
        kind = aggregation.Join if open_calls[name] == "join" else aggregation.Finish
        return kind(matrix=WEIGHTS, has_more=has_more)

    phase = Phase("p", "training", None, (), Controls(validate=checks and Trigger(every_iterations=checks)))
    order = TeamOrder(phase, 0, tuple(names), pool, max(batches), 1)
    kind = RoundCoordinator if group.sync == "bsp" else AsynchronousCoordinator
    coordinator = kind(group, order, ServerState(), Shards(obey))
    coordinator.on_call(names[0], aggregation.Create(matrix=WEIGHTS, upload=Upload(size=10**15)))
    open_calls, agenda = dict.fromkeys(names, "join"), [(0.0, name) for name in names]
    while open_calls:
        patience = coordinator.seconds_to_deadline(now)
        assert agenda, "everyone waits, and nothing will happen"
        if patience is not None and now + patience < agenda[0][0]:
            now = coordinator.now = now + max(patience, 1e-9)
        else:
            when, name = heapq.heappop(agenda)
            now = coordinator.now = max(now, when)
            pushed[name] += open_calls[name] == "push"
            coordinator.on_call(name, call_of(name))
        coordinator.settle()
    return now, rounds, coordinator, widest


fleets = st.lists(st.tuples(st.floats(0.1, 10), st.integers(0, 25)), min_size=1, max_size=6).map(
    lambda x: [*zip(*x, strict=True)]
)
check_periods = st.none() | st.integers(1, 7)


@settings(max_examples=examples(200))
@given(fleets, st.integers(0, 4), check_periods)
def test_ssp_never_exceeds_its_bound_and_applies_every_update(fleet, bound, checks):
    _, rounds, _, widest = simulate(Group("g", "parameter_server", 1, sync="ssp", staleness=bound), *fleet, checks)
    assert widest <= bound and len(rounds) == sum(fleet[1])


def test_ssp_uses_its_bound_and_async_has_none():
    for sync, lead in (("bsp", 0), ("ssp", 3), ("async", 18)):
        assert simulate(Group("g", "parameter_server", 1, sync=sync, staleness=3), [1, 10.5], [20, 20])[3] == lead


@settings(max_examples=examples(300))
@given(fleets, st.sampled_from([None, 0.2, 0.5]), st.sampled_from([0.3, 1.0]), check_periods)
def test_rounds_always_end_and_each_update_is_applied_or_counted_as_dropped(fleet, drop, fraction, checks):
    group = Group("g", "fedavg", 1, fraction=fraction, stragglers=drop and Stragglers(drop, 0.5, 2, 3))
    _, rounds, coordinator, _ = simulate(group, *fleet, checks)
    assert sum(map(len, rounds)) + coordinator.dropped.total() == sum(fleet[1])
    assert drop or not coordinator.dropped


def test_one_straggler_in_eight_is_left_behind_but_a_round_never_lacks_too_many():
    def run(speeds, stragglers):
        return simulate(Group("g", "fedavg", 1, stragglers=stragglers), speeds, [100] * 8)

    seconds, _, coordinator, _ = run([1] * 7 + [10.5], Stragglers(0.2, 0.5, 3, 20))
    assert seconds < run([1] * 7 + [10.5], None)[0] / 6 and set(coordinator.dropped) == {"m7"}
    _, rounds, coordinator, _ = run([1, 1.1, 1.2, 1.3, 2, 3, 9, 11], Stragglers(0.25, 0.25, 3, 5))
    assert min(map(len, rounds[:-8])) == 6 and coordinator.dropped
