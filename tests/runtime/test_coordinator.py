"""The coordinator against simulated members of any speed, on a simulated clock."""

import heapq
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import Group, Stragglers
from orchestrator.domain.triggers import Controls, Trigger
from orchestrator.protocol.orders import TeamOrder
from orchestrator.runtime.aggregation.coordinator import WEIGHTS, Call, Coordinator


def simulate(group, speeds, batches, meets=None):
    """Returns the seconds taken, the members of each applied round, the coordinator, and the widest lead seen."""
    names = [f"m{n}" for n in range(len(speeds))]
    left, pushed, rounds, agenda = dict(zip(names, batches, strict=True)), Counter(), [], []
    open_calls, now, widest, pool = dict.fromkeys(names, "join"), 0.0, 0, sum(batches)

    def emit(command, members=(), fields=None, updates=(), **_):
        nonlocal widest, pool
        rounds.extend([[name for name, *_ in updates]] if command == "apply" else [])
        for name in members if open_calls else ():
            if fields["signal"] == "meet":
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

    phase = Phase("p", "training", None, (), Controls(validate=meets and Trigger(every_iterations=meets)))
    order = TeamOrder("", phase, 0, tuple(names), pool, max(batches), 1, False, False, None)
    coordinator = Coordinator(group, order, emit)
    waiting, open_calls = open_calls, {}
    coordinator.on_call(Call(names[0], "create", WEIGHTS, size=10**15), now)
    open_calls, agenda = waiting, [(0.0, name) for name in names]
    while open_calls:
        patience = coordinator.patience(now)
        assert agenda, "everyone waits, and nothing will happen"
        if patience is not None and now + patience < agenda[0][0]:
            now += max(patience, 1e-9)
        else:
            now, name = max(now, agenda[0][0]), heapq.heappop(agenda)[1]
            pushed[name] += open_calls[name] == "push"
            has_more = bool(pool if group.stragglers else left[name])
            coordinator.on_call(
                Call(name, open_calls[name], WEIGHTS, ["update"], True, has_more=has_more, batches=1, iterations=1), now
            )
        coordinator.settle(now)
    return now, rounds, coordinator, widest


fleets = st.lists(st.tuples(st.floats(0.1, 10), st.integers(0, 25)), min_size=1, max_size=6).map(
    lambda x: [*zip(*x, strict=True)]
)
meetings = st.none() | st.integers(1, 7)


@settings(max_examples=200)
@given(fleets, st.integers(0, 4), meetings)
def test_ssp_never_exceeds_its_bound_and_applies_every_update(fleet, bound, meets):
    _, rounds, _, widest = simulate(Group("g", "parameter_server", 1, sync="ssp", staleness=bound), *fleet, meets)
    assert widest <= bound and len(rounds) == sum(fleet[1])


def test_ssp_uses_its_bound_and_async_has_none():
    for sync, lead in (("bsp", 0), ("ssp", 3), ("async", 18)):
        assert simulate(Group("g", "parameter_server", 1, sync=sync, staleness=3), [1, 10.5], [20, 20])[3] == lead


@settings(max_examples=300)
@given(fleets, st.sampled_from([None, 0.2, 0.5]), st.sampled_from([0.3, 1.0]), meetings)
def test_rounds_always_end_and_each_update_is_applied_or_counted_as_dropped(fleet, drop, fraction, meets):
    group = Group("g", "fedavg", 1, fraction=fraction, stragglers=drop and Stragglers(drop, 0.5, 2, 3))
    _, rounds, coordinator, _ = simulate(group, *fleet, meets)
    assert sum(map(len, rounds)) + coordinator.dropped.total() == sum(fleet[1])
    assert drop or not coordinator.dropped


def test_one_straggler_in_eight_is_left_behind_but_a_round_never_lacks_too_many():
    def run(speeds, stragglers):
        return simulate(Group("g", "fedavg", 1, stragglers=stragglers), speeds, [100] * 8)

    seconds, _, coordinator, _ = run([1] * 7 + [10.5], Stragglers(0.2, 0.5, 3, 20))
    assert seconds < run([1] * 7 + [10.5], None)[0] / 6 and set(coordinator.dropped) == {"m7"}
    _, rounds, coordinator, _ = run([1, 1.1, 1.2, 1.3, 2, 3, 9, 11], Stragglers(0.25, 0.25, 3, 5))
    assert min(map(len, rounds[:-8])) == 6 and coordinator.dropped
