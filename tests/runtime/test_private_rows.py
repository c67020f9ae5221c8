"""The rows of a source's own file stay on its device, and a plan says where the spec itself sends them."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.routes import Network
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.runtime.control import ask
from orchestrator.runtime.transport.local import BACKLOG_BYTES, LocalLinks
from tests.support.experiments import counts, experiment, plan_experiment, running, stream
from tests.support.party import Party
from tests.support.workspace import DIGITS, unique_name, wait_until

OWN = str(DIGITS / "digits.csv")
MLP = {"type": "classification", "layers": "64,16,10", "optimizer": {"lr": 0.01}}
LONG = "w" * 63
WANDERER = """
import os

class Wanderer:
    def preprocess(self, batch):
        os.chdir("/")
        return batch
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    workers = {"w": "mlp", "late": "mlp", "v1": "mlp", "v2": "mlp", LONG: "wanders"}
    spec = {
        "name": unique_name() + "-long" * 9,
        "devices": {"hub": {}, "clinic": {}, "other": {}},
        "sources": {
            "own": {"device": "clinic", "file": OWN},
            "paced": {"device": "clinic", "file": OWN, "frequency": 100},
            "open": {"device": "clinic"},
        },
        "clients": {"c": {"device": "clinic", "workers": workers}, "d": {"device": "other", "workers": {"far": "mlp"}}},
        "models": {"mlp": MLP, "wanders": MLP | {"task": "wanderer:Wanderer"}},
        "groups": {"jury": {"strategy": "ensemble", "members": ["v1", "v2"]}},
    }
    yield from running(tmp_path_factory, spec, {"wanderer.py": WANDERER})


def links(result):
    return {tuple(each["between"]): each for each in result.record["links"]}


def weights(result):
    return (result.folder / "weights/w.safetensors").read_bytes()


def ask_worker(workspace, worker, operation):
    folder = os.open(workspace.slot("clinic") / "entities/c", os.O_RDONLY)
    try:
        return ask(f"/proc/self/fd/{folder}/worker.{worker}", operation, 10)
    finally:
        os.close(folder)


def batches_at(workspace, worker):
    return ask_worker(workspace, worker, "counters").get("batches_received", 0)


def run_with(workspace, fault, *later, **settings):
    """Train `w` at a pace, and stage the fault once batches flow."""
    plan_experiment(workspace, {"epochs": 6, "streams": [stream("paced", "w")]}, *later, **settings)
    before = batches_at(workspace, "w")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(workspace.project().run)
        wait_until(lambda: run.done() or batches_at(workspace, "w") > before, 120)
        fault()
        return run.result(120)


@pytest.fixture(scope="module")
def undisturbed(shared):
    return weights(run_with(shared, lambda: None))


def test_batches_validation_rows_and_ballots_of_an_own_file_cross_no_router(shared):
    streams = [stream("own", "w", "jury", LONG)]
    training = {"epochs": 2, "validation": {"every_epochs": 1}, "streams": streams}
    result = experiment(shared, training, {"type": "prediction", "streams": streams}, data={"holdout": 0.2})
    assert result.ok and shared.project().plan().exposures == []
    assert len(os.fsencode(shared.slot("clinic") / "sockets" / LONG)) > 108
    assert result.routers["router"].batches == 0
    assert links(result)["c", "own"]["batches"] == sum(counts(phase) for phase in result.record["phases"])
    assert links(result)["own", "router"]["bytes"] < 360 * 65 * 4 / 2 < links(result)["c", "own"]["bytes"]
    assert links(result)["c", "c"]["bytes"] > 360 * 8


def test_other_streams_still_cross_the_routers_and_the_record_says_which(shared):
    result = experiment(shared, {"streams": [stream("own", "w", "far"), stream("open", "late")]})
    done = {name: counts(worker) for name, worker in result.record["phases"][0]["workers"].items()}
    assert links(result)["c", "own"]["batches"] == done["w"] and ("c", "open") not in links(result)
    assert links(result)["d", "router"]["batches"] == done["far"]
    assert result.routers["router"].batches == done["far"] + done["late"]


def test_rows_keep_flowing_while_the_only_router_is_frozen(shared, undisturbed):
    def freeze():
        # A checkpoint needs the router, so the worker is first brought to where it has room and waits for a batch.
        os.kill(source, signal.SIGSTOP)
        try:
            wait_until(lambda: "for a batch" in shared.entities()["c"].detail)
            os.kill(router, signal.SIGSTOP)
            before = batches_at(shared, "w")
            os.kill(source, signal.SIGCONT)
            wait_until(lambda: batches_at(shared, "w") > before + 20)
        finally:
            os.kill(source, signal.SIGCONT), os.kill(router, signal.SIGCONT)

    router, source = shared.pids()["router"], shared.pids()["paced"]
    assert weights(run_with(shared, freeze)) == undisturbed


@pytest.mark.parametrize("victim", ["paced", "c"])
def test_either_side_may_restart(shared, undisturbed, victim):
    pid = shared.pids()[victim]
    result = run_with(shared, lambda: os.kill(pid, signal.SIGKILL))
    assert result.ok and result.phases[0].attempts == 2 and weights(result) == undisturbed
    assert result.routers["router"].batches == 0


@pytest.mark.parametrize("victim", ["paced", "c"])
def test_either_side_may_freeze(shared, undisturbed, victim):
    def notices():
        return shared.cli("logs", "--only", "mainServer", "--lines", "1000").stdout.count("no answer from")

    def freeze():
        for each in processes:
            each.suspend()
        try:
            wait_until(lambda: notices() > before)
        finally:
            for each in processes:
                each.resume()

    entity, before = psutil.Process(shared.pids()[victim]), notices()
    processes = [entity, *entity.children()]
    result = run_with(shared, freeze)
    assert result.ok and result.phases[0].attempts == 1 and weights(result) == undisturbed
    assert result.routers["router"].batches == 0


def test_without_its_socket_a_run_fails_rather_than_use_a_router_and_up_mends_it(shared):
    socket = shared.slot("clinic") / "sockets/late"
    result = run_with(shared, socket.unlink, {"streams": [stream("paced", "late")]}, patience=4)
    assert "cannot reach late on its own device" in result.error and result.routers["router"].batches == 0
    assert shared.changes() == {("clinic", "c", "restart"): f"its socket {socket} was removed"}
    shared.project().up()
    assert shared.project().run().ok


def test_a_member_that_the_stream_does_not_name_gets_no_rows(shared):
    def ask_for_rows():
        wait_until(lambda: outsider.heard)
        number = outsider.heard[-1][1][1:9]
        request = (
            b"\0"
            + number
            + bytes(8)
            + (3).to_bytes(4)
            + bytes(4)
            + json.dumps(["ToSource", "FetchRows", {"piece": "training", "ranges": [[0, 1]]}]).encode()
            + b"\n"
        )
        outsider.put("to/paced/far", request)
        wait_until(lambda: "to/far/paced" in outsider.keys_heard())

    outsider = Party(shared, "other", "router").subscribe("to/far/*")
    try:
        phase = {"epochs": 6, "streams": [stream("paced", "w"), stream("open", "far")]}
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(experiment, shared, phase)
            wait_until(lambda: "to/far/open" in outsider.keys_heard(), 120)
            ask_for_rows()
            assert run.result(120).ok
        assert max(len(raw) for key, raw in outsider.heard if key == "to/far/paced") < 65 * 4
    finally:
        outsider.close()


def test_a_new_worker_restarts_only_the_sources_with_a_file_beside_it(shared):
    spec = json.loads(json.dumps(shared.spec))
    spec["clients"]["e"] = {"device": "clinic", "workers": {"near": "mlp"}}
    spec["clients"]["f"] = {"device": "other", "workers": {"away": "mlp"}}
    shared.write("more.yaml", spec)
    changes = shared.json("plan", "more.yaml")["changes"]
    restarts = {each["entity"]: each["reason"] for each in changes if each["action"] == "restart"}
    assert restarts == dict.fromkeys(("own", "paced"), "changed: peers on its device")


def test_a_peer_that_does_not_read_holds_up_nobody_and_later_gets_whole_frames(tmp_path):
    def slowly(peer, frame):
        assert thawed.wait(60)
        arrived["slow"].append(frame)

    thawed, arrived = threading.Event(), {"slow": [], "quick": []}
    sender = LocalLinks(tmp_path, "s", frozenset(arrived), None)
    slow = LocalLinks(tmp_path, "slow", frozenset("s"), slowly)
    quick = LocalLinks(tmp_path, "quick", frozenset("s"), lambda peer, frame: arrived["quick"].append(frame))
    for each in (sender, slow, quick):
        each.listen()
    frames = [bytes([number]) * 60_000 for number in range(200)]
    for frame in frames:
        sender.send("slow", frame)
    sender.send("quick", b"hello")
    wait_until(lambda: arrived["quick"] == [b"hello"])
    thawed.set()
    wait_until(lambda: sender.send("slow", b"end") or b"end" in arrived["slow"])
    kept = [frame for frame in arrived["slow"] if frame != b"end"]
    assert kept == frames[: len(kept)] and BACKLOG_BYTES <= 60_004 * len(kept) < 2 * BACKLOG_BYTES


@pytest.fixture
def spread(workspace):
    """Routers r1, r2 and r3 are a ring, and r4 hangs on r3. The source and `here` are on r1."""
    clients = {"here": "clinic", "there": "lab", "yonder": "hub"}
    routers = {"here": "r1", "there": "r2", "yonder": "r4"}
    spec = {
        "name": unique_name(),
        "network": "trusted",
        "devices": {"hub": {}, "clinic": {}, "lab": {}},
        "main_server": {"router": "r1"},
        "routers": {
            f"r{n}": {"device": "hub", "links": [link]} for n, link in enumerate(("r2", "r3", "r1", "r3"), start=1)
        },
        "sources": {
            "own": {"device": "clinic", "file": OWN, "router": "r1"},
            "open": {"device": "clinic", "router": "r1"},
        },
        "clients": {
            name: {"device": device, "router": routers[name], "workers": {f"{name}_w": "mlp"}}
            for name, device in clients.items()
        },
        "models": {"mlp": MLP},
    }
    return workspace.with_digits(spec)


def exposures(workspace, *phases, **options):
    found = plan_experiment(workspace, *phases).project().plan(**options).exposures
    return {(each.source, each.content): (each.workers, each.devices, each.routers) for each in found}


def test_a_plan_names_who_gets_an_own_files_rows_and_the_routers_that_they_may_cross(spread):
    assert exposures(spread, {"streams": [stream("own", "here_w"), stream("open", "there_w")]}) == {}
    phase = {"streams": [stream("own", "here_w", "there_w")]}
    assert exposures(spread, phase, without=["lab"]) == {}
    assert exposures(spread, phase, phase) == {("own", "rows"): (["there_w"], ["lab"], ["r1", "r2", "r3"])}
    said = (
        "warning: In p0, p1, the rows of own's own file leave clinic: "
        "they go to there_w on lab, and may cross the routers r1, r2, r3."
    )
    assert said in spread.cli("plan").stdout and "they go to there_w" in spread.project().plan()._repr_html_()
    up = spread.cli("up", "--json")
    assert said in up.stderr
    expected = {"source": "own", "device": "clinic", "content": "rows", "phases": ["p0", "p1"]}
    expected |= {"workers": ["there_w"], "devices": ["lab"], "routers": ["r1", "r2", "r3"]}
    assert json.loads(up.stdout)["exposures"] == spread.json("plan")["exposures"] == [expected]


def test_a_pipeline_gives_every_stage_the_rows_and_passes_activations_on(spread):
    spread.spec["groups"] = {"pipe": {"strategy": "pipeline", "members": ["here_w", "yonder_w"]}}
    assert exposures(spread, {"streams": [stream("own", "here_w")]}) == {
        ("own", "rows"): (["yonder_w"], ["hub"], ["r1", "r2", "r3", "r4"]),
        ("own", "activations"): (["yonder_w"], ["hub"], []),
    }
    assert "own → r1 → r3 → r4 → yonder (yonder_w)" in spread.project().graph()


def test_an_ensemble_sends_its_ballots_to_the_first_voter(spread):
    spread.spec["groups"] = {"jury": {"strategy": "ensemble", "members": ["here_w", "there_w"]}}
    streams = [stream("open", "there_w"), stream("own", "here_w")]
    assert exposures(spread, {"streams": streams}) == {}
    assert exposures(spread, {"type": "prediction", "streams": streams[::-1]}) == {}
    assert exposures(spread, {"type": "prediction", "streams": streams}) == {
        ("own", "ballots"): (["there_w"], ["lab"], ["r1", "r2", "r3"])
    }


def test_a_plan_foresees_where_a_real_vote_is_counted(shared):
    shared.spec["groups"]["panel"] = {"strategy": "ensemble", "members": ["late", "far"]}
    streams = [stream("open", "far"), stream("own", "late")]
    try:
        plan = plan_experiment(shared, {"type": "prediction", "streams": streams}).project().up()
        assert [(each.content, each.workers) for each in plan.exposures] == [("ballots", ["far"])]
        listener = Party(shared, "other", "router").subscribe("to/far/*")
        try:
            assert shared.project().run().ok
            assert any(b'"Ballot"' in raw for key, raw in listener.heard if key == "to/far/late")
        finally:
            listener.close()
    finally:
        del shared.spec["groups"]["panel"]
        shared.save().project().up()


def test_a_groups_server_that_predicts_gets_the_rows(spread):
    spread.spec["groups"] = {"fed": {"strategy": "fedavg", "members": ["here_w"], "server": "there"}}
    assert exposures(spread, {"streams": [stream("own", "fed")]}) == {}
    assert exposures(spread, {"type": "prediction", "streams": [stream("own", "fed_server")]}) == {
        ("own", "rows"): (["fed_server"], ["lab"], ["r1", "r2", "r3"])
    }


def test_a_stream_within_a_device_is_drawn_without_routers(spread):
    project = plan_experiment(spread, {"streams": [stream("own", "here_w"), stream("open", "here_w")]}).project()
    assert "own → here (here_w), within the device" in project.graph()
    assert "open → r1 → here (here_w)" in project.graph() and "own → r1" not in project.graph()
    assert "own, within the device" in project.graph(format="mermaid")
    assert "within the device" in project.graph(format="svg")


@given(st.data(), st.integers(1, 7))
def test_the_routers_that_may_be_crossed_are_those_on_any_way_without_a_loop(data, count):
    names = [f"r{n}" for n in range(count)]

    def some(choices):
        return tuple(data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=2, unique=True)))

    def crossed(way):
        found = set(way) if way[-1] in receiver.routers else set()
        return found.union(*(crossed([*way, other]) for other in network.neighbours[way[-1]] if other not in way))

    entities = [Entity(name, "router", "", 0, some(names[:n]) if n else ()) for n, name in enumerate(names)]
    sender, receiver = (Entity(name, "source", "", 0, some(names)) for name in (MAIN_SERVER, "s"))
    network = Network(Topology("", {}, {each.name: each for each in (*entities, sender, receiver)}))
    assert network.may_cross(sender, receiver) == set().union(*(crossed([first]) for first in sender.routers))
