"""Whom a run can start without."""

import pytest

from orchestrator.compiler.placement import place_locally
from orchestrator.runs.quorum import Quorum
from orchestrator.spec.load import load_cluster
from tests.support.experiments import stream


def federation():
    """Each of three edges has a source and a member. The third dials a router of its own."""
    routers = {1: "r", 2: "r", 3: "far"}
    return {
        "name": "quorum",
        "devices": {"hub": {}, "edge": {"count": 3}},
        "main_server": {"device": "hub", "router": "r"},
        "routers": {"r": {"device": "hub"}, "far": {"device": "edge3", "links": ["r"]}},
        "sources": {f"s{n}": {"device": f"edge{n}", "router": router} for n, router in routers.items()},
        "clients": {
            f"c{n}": {"device": f"edge{n}", "router": router, "workers": {f"w{n}": "m"}}
            for n, router in routers.items()
        },
        "models": {"m": {"type": "classification", "layers": "64,10"}},
        "groups": {"fed": {"strategy": "fedavg", "members": ["w1", "w2", "w3"]}},
        "experiment": {
            "data": {"path": "digits.csv"},
            "phases": [{"name": "train", "type": "training", "streams": [stream(f"s{n}", f"w{n}") for n in routers]}],
        },
    }


@pytest.fixture
def quorum(workspace):
    def make(spec, min_members):
        spec["groups"]["fed"].pop("min_members", None)
        if min_members:
            spec["groups"]["fed"]["min_members"] = min_members
        cluster = load_cluster(workspace.save(spec).path)
        cluster.raise_problems()
        return Quorum(cluster, place_locally(cluster))

    return make


def dead(*names):
    return dict.fromkeys(names, "dead")


@pytest.mark.parametrize(
    ("states", "workers"),
    [
        (dead("c2"), ("w2",)),
        (dead("s2"), ("w2",)),
        (dead("c1", "s1"), ("w1",)),
        (dead("far"), ("w3",)),
        ({"far": "waiting"}, ("w3",)),
    ],
)
def test_a_member_is_away_with_its_client_its_source_or_its_router(quorum, states, workers):
    attendance = quorum(federation(), min_members=2).attendance(states)
    assert (attendance.workers, attendance.shortfall) == (workers, None)
    strict = quorum(federation(), min_members=None)
    assert strict.attendance(states).shortfall
    assert strict.advice(states) == f"To start without {workers[0]}, set `groups.fed.min_members`"


def test_too_few_members_are_counted(quorum):
    states = dead("c2", "s3")
    assert quorum(federation(), min_members=2).advice(states) == "fed has 1 member ready, and its `min_members` is 2"
    assert not quorum(federation(), min_members=1).attendance(states).shortfall


@pytest.mark.parametrize("name", ["r", "mainServer", "apiServer"])
def test_the_key_is_not_offered_where_it_would_not_help(quorum, name):
    assert quorum(federation(), min_members=1).attendance(dead(name)).shortfall
    assert quorum(federation(), min_members=None).advice(dead(name)) is None


def test_a_strategy_that_needs_every_member_is_not_offered_the_key(quorum):
    spec = federation() | {"network": "trusted"}
    spec["groups"]["fed"]["strategy"] = "allreduce"
    assert quorum(spec, min_members=None).advice(dead("c2")) is None


def test_every_phase_has_to_be_able_to_spare_them(quorum):
    spec = federation()
    spec["clients"]["c3"]["workers"]["alone"] = "m"
    assert not quorum(spec, min_members=1).attendance(dead("c3")).shortfall
    later = {"name": "later", "type": "prediction", "streams": [stream("s2", "alone")]}
    spec["experiment"]["phases"].append(later)
    for name in ("c3", "s2"):
        assert quorum(spec, min_members=1).attendance(dead(name)).shortfall == "phase later needs alone"
    later["streams"] = [stream("s2", "w2")]
    assert "feeds no member of fed" in quorum(spec, min_members=1).attendance(dead("c2")).shortfall


def test_a_server_moves_unless_the_spec_has_placed_it(quorum):
    spec = federation()
    assert quorum(spec, min_members=1).with_servers_moved({"c1", "c2"}).hosts["fed_server"].name == "c3"
    assert quorum(spec, min_members=1).with_servers_moved({"c2"}).hosts["fed_server"].name == "c1"
    spec["groups"]["fed"]["server"] = "c1"
    assert quorum(spec, min_members=1).attendance(dead("c1")).shortfall == "fed needs fed_server"


def test_one_worker_is_away_without_the_rest_of_its_client(quorum):
    spec = federation()
    spec["clients"]["c1"]["workers"] |= {"w4": "m", "idle": "m"}
    spec["groups"]["fed"]["members"].append("w4")
    spec["experiment"]["phases"][0]["streams"][0]["workers"].append("w4")
    tolerant = quorum(spec, min_members=3)
    assert tolerant.workers_in_phases() == {"w1", "w2", "w3", "w4", "fed_server"}
    attendance = tolerant.attendance({"w1": "unresponsive"})
    assert (attendance.workers, attendance.shortfall) == (("w1",), None)
    assert tolerant.with_servers_moved(attendance.away).hosts["fed_server"].name == "c1"
    assert tolerant.attendance(dead("c1")).shortfall


def test_a_server_that_is_away_by_itself_moves_to_another_client_with_a_member(quorum):
    tolerant = quorum(federation(), min_members=1)
    assert tolerant.with_servers_moved({"fed_server", "w2"}).hosts["fed_server"].name == "c3"
    assert tolerant.attendance(dead("fed_server", "w2", "w3")).shortfall == "fed needs fed_server"


def test_devices_can_be_spared_only_under_the_key(quorum):
    tolerant = quorum(federation(), min_members=2)
    assert tolerant.can_spare(["edge2"]) and not quorum(federation(), min_members=None).can_spare(["edge2"])
    assert not tolerant.can_spare(["edge1", "edge2"]) and not tolerant.can_spare(["hub"])
