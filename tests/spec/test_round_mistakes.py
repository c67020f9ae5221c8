"""A mistake around `rounds` is reported once, at its own key, and in words that are true."""

import pytest

from orchestrator.spec.load import load_cluster
from tests.support.experiments import one_device, plan_experiment, stream

MEMBERS = ["w1", "w2"]
FEDAVG = {"strategy": "fedavg", "members": MEMBERS}
ROUNDS = {"rounds": 3}


def load(workspace, *phases, group=FEDAVG, **more):
    """A phase feeds both members from the source `s1`, unless it says otherwise."""
    models = {"m": {"type": "classification", "layers": [4, 2]}}
    workers = dict.fromkeys([*MEMBERS, "lone"], "m")
    workspace.spec = one_device("rounds", models, workers, groups={"g": group}) | more
    plan_experiment(workspace, *({"streams": [stream("s1", *MEMBERS)]} | phase for phase in phases))
    return load_cluster(workspace.path)


def mistaken_keys(cluster):
    return [problem.key for problem in cluster.problems]


@pytest.mark.parametrize("phase", [ROUNDS, {"end": {"max_rounds": 3}}])
@pytest.mark.parametrize(
    "slip",
    [
        {"strategy": "fedavgg"},
        {"members": ["w1", "ww2"]},
        {"members": "ww"},
        {"members": ["w1", ["w2"]]},
        {"members": {"w1": "w2"}},
    ],
)
def test_a_slip_in_a_group_does_not_make_its_members_lone_workers(workspace, slip, phase):
    [key] = mistaken_keys(load(workspace, phase, group=FEDAVG | slip))
    assert key.startswith(f"groups.g.{next(iter(slip))}")


def test_a_group_whose_name_is_taken_is_one_mistake(workspace):
    assert mistaken_keys(load(workspace, ROUNDS, groups={"s2": FEDAVG})) == ["groups.s2"]


def test_a_lone_worker_is_still_found_beside_a_slip_in_another_key_of_the_group(workspace):
    cluster = load(workspace, ROUNDS | {"streams": [stream("s1", "lone")]}, group=FEDAVG | {"every": "often"})
    assert mistaken_keys(cluster) == ["groups.g.every", "experiment.phases[0].rounds"]
    assert "lone is in no group" in cluster.problems[1].cause


def test_rounds_that_cannot_be_read_are_not_also_missing(workspace):
    cluster = load(workspace, {"rounds": "many"}, group=FEDAVG | {"strategy": "fedbuff"})
    assert mistaken_keys(cluster) == ["experiment.phases[0].rounds"]


def test_an_ensemble_is_told_why_it_has_no_rounds(workspace):
    [problem] = load(workspace, {"end": {"max_rounds": 3}}, group=FEDAVG | {"strategy": "ensemble"}).problems
    assert problem.cause == "this counts rounds, and the ensemble g shares no weights, so it has none"


SOURCES = {"s1": {"device": "box", "epochs": 2}, "s2": {"device": "box"}}


@pytest.mark.parametrize(
    "others", [[], [ROUNDS], [{"type": "prediction"}], [{"epochs": 5}], [{"streams": [stream("s2", "g")]}]]
)
def test_a_sources_epochs_are_refused_when_rounds_leave_them_no_phase(workspace, others):
    assert mistaken_keys(load(workspace, ROUNDS, *others, sources=SOURCES)) == ["sources.s1.epochs"]


def test_a_sources_epochs_act_only_in_the_phase_without_rounds(workspace):
    cluster = load(workspace, ROUNDS, {}, sources=SOURCES)
    assert not cluster.problems
    assert [phase.streams[0].epochs for phase in cluster.phases] == [None, 2]


def test_counted_sources_keep_their_epochs_if_one_of_them_uses_them(workspace):
    spec = {"devices": {"box": {}, "edge": {"count": 2}}, "sources": {"s": {"device": "edge", "epochs": 2}}}
    with_rounds = ROUNDS | {"streams": [stream("s", "g")]}
    assert mistaken_keys(load(workspace, with_rounds, **spec)) == ["sources.s.epochs"]
    assert mistaken_keys(load(workspace, with_rounds, {}, **spec)) == []


@pytest.mark.parametrize("slip", [{"streams": [stream("ss1", "g")]}, {"type": "trainig"}])
def test_a_slip_in_the_phase_that_uses_a_sources_epochs_is_one_mistake(workspace, slip):
    [key] = mistaken_keys(load(workspace, ROUNDS, slip, sources=SOURCES))
    assert key.startswith("experiment.phases[1]")


@pytest.mark.parametrize("unit", ["epochs", "rounds"])
@pytest.mark.parametrize(("key", "count"), [("end", "max"), ("validation", "every"), ("checkpoint", "every")])
def test_a_trigger_may_count_past_the_end_of_its_phase(workspace, unit, key, count):
    """So a short trial needs only the phase's length changed."""
    cluster = load(workspace, {unit: 3, key: {f"{count}_{unit}": 10}})
    [phase] = cluster.phases
    assert not cluster.problems
    assert getattr(phase.controls.by_key()[key], f"{count}_{unit}") == 10
