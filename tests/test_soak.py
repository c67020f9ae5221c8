"""A few runs of the soak, and whether its checks could find anything."""

import itertools

import pytest

from testbed.soak.experiment import OPEN_GROUPS, STRICT_FEDAVG
from testbed.soak.scenarios import KINDS, Fault, Scenario, draw_scenario


def soak(folder, on, numbers, clusters):
    from testbed.soak.runner import Soak
    from testbed.soak.trial import FAILURES

    said = []
    tally = Soak(folder, seed=1, on=on, report=said.append).run(numbers, clusters)
    assert tally["runs"] == len(numbers) and not any(tally[failure] for failure in FAILURES), "\n".join(said)
    return tally


@pytest.mark.timeout(900)
def test_a_run_of_each_kind_survives_its_faults(tmp_path, torch):
    tally = soak(tmp_path, "local", [KINDS.index(kind) for kind in sorted(set(KINDS))], clusters=2)
    assert tally["struck in a checkpoint"] and tally["faults: freeze"] and tally["a member stayed away"]


@pytest.mark.timeout(1800)
def test_a_device_may_leave_for_good(tmp_path, torch, engine):
    tally = soak(tmp_path, "docker", [KINDS.index("leaving")], clusters=1)
    assert tally["faults: stop"] + tally["faults: cut"] and tally["a member stayed away"]


@pytest.mark.parametrize("group", OPEN_GROUPS, ids=lambda group: group.name)
def test_one_update_that_is_wrongly_left_out_shows_in_the_weights(torch, group):
    from testbed.soak.checks import TOLERANCE
    from testbed.soak.replay import replay

    def weights(missed):
        return torch.nn.utils.parameters_to_vector(replay(group, missed).parameters())

    complete = weights({})
    for member, number in itertools.product(group.members, (1, group.rounds)):
        assert (weights({member: [[number, number]]}) - complete).abs().max() > 20 * TOLERANCE


def test_scenarios_follow_from_their_seed_and_number_and_cover_every_fault():
    scenarios = [draw_scenario(0, number, "local") for number in range(300)]
    assert scenarios[17] == draw_scenario(0, 17, "local") != draw_scenario(1, 17, "local")
    assert {scenario.kind for scenario in scenarios} == set(KINDS)
    struck = {(fault.action, fault.target) for scenario in scenarios for fault in scenario.faults}
    targets = ("o1", "f1", "q1", "p1", "open_fedavg_server", "strict_bsp_server", "c3", "s2", "r3", "mainServer")
    assert set(itertools.product(("kill", "freeze"), targets)) <= struck


@pytest.mark.parametrize(("target", "is_spared"), [("o1", True), ("c1", True), ("c2", False), ("s4", False)])
def test_a_group_is_spared_unless_one_of_its_processes_is_struck(target, is_spared):
    assert Scenario("one", (Fault("kill", target),), "rounds").spares(STRICT_FEDAVG) == is_spared
