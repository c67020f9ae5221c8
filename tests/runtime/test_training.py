"""The native runtime on this machine: real processes, Zenoh and PyTorch."""

import functools
import socket
import ssl
import sys
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest

from orchestrator.compiler.release.keys import Keys
from orchestrator.results.record import RunResult
from tests.support import reference
from tests.support.experiments import counts, experiment, running, stream
from tests.support.workspace import DIGITS, digits_spec, is_running

MIB = 1 << 20


@pytest.mark.timeout(1800)  # the first run may download PyTorch
def test_digits_unchanged_trains_reproducibly_within_its_memory(workspace, torch):
    workspace.with_digits().write("deploy.yaml", (DIGITS / "digits.yaml").read_text())
    workspace.spec["name"] = "digits"
    port_taken = [cause for _, cause in workspace.project().plan().obstacles if "taken" in cause]
    if port_taken:
        pytest.skip(f"the digits example is already up on this machine: {port_taken[0]}")
    record = workspace.json("up", "--run")
    train, test = record["phases"]

    assert record["ok"] and test["accuracy"] >= 0.95
    assert (counts(train), train["samples"], counts(test), test["samples"]) == (2 * 23 * 30, 1438 * 30, 12, 359)
    assert train["loss"] == train["epoch_losses"][-1] < train["epoch_losses"][0] / 10
    group, model_bytes = record["groups"]["fed"], 4 * 4810
    assert (group["rounds"], group["dropped"], group["bytes_up"]) == (69, 0, 69 * 2 * model_bytes)
    assert group["bytes_down"] == (69 + 1) * 2 * model_bytes  # At the end both members get the last weights.
    for router in record["routers"].values():
        assert router["messages"] > 2 * 69 and router["batches"] == 1392 and router["bytes"] > 1438 * 30 * 65 * 4

    saved = RunResult.load(Path(workspace.folder, record["folder"]))
    assert saved.record["phases"] == record["phases"] and saved.record["format"] == 1
    assert reference.accuracy(reference.trained(saved, "mlp", "fed"), reference.digits()) > 0.98

    piece_times = {path: path.stat().st_mtime_ns for path in (workspace.slot("hub") / "data").iterdir()}
    again = workspace.project().run()
    assert (again.folder / "weights/fed.safetensors").read_bytes() == (
        saved.folder / "weights/fed.safetensors"
    ).read_bytes()
    assert [phase["loss"] for phase in again.record["phases"]] == [train["loss"], test["loss"]]
    assert len(piece_times) == 2 and all(path.stat().st_mtime_ns == time for path, time in piece_times.items())

    processes = workspace.processes()
    assert psutil.Process(workspace.pids()["r1"]).memory_info().rss < 60 * MIB
    if sys.platform == "linux":
        assert sum(each.memory_full_info().pss for each in processes) < 700 * MIB
    workspace.cli("down")
    assert not any(is_running(each.pid) for each in processes)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One cluster for many experiments. r3 is a dead end, and a spare for the clients."""
    spec = digits_spec()
    spec["routers"]["r3"] = {"device": "edge2", "links": ["r1"]}
    spec["sources"] |= {
        "cast": {"device": "hub", "router": "r1", "policy": "casting"},
        "dice": {"device": "hub", "router": "r1", "policy": "random"},
        "slow": {"device": "edge1", "router": "r2", "frequency": 20},
    }
    spec["clients"]["c"] |= {"router": ["r2", "r3"], "workers": {"w": "mlp", "solo": "mlp"}}
    spec["clients"]["d"] = {"device": "hub", "router": "r1", "workers": {"binary": "either", "wild": "steep"}}
    spec["models"]["mlp"]["optimizer"] = {"type": "sgd", "lr": 0.05, "momentum": 0.5, "weight_decay": 0.01}
    spec["models"]["either"] = {"type": "classification", "layers": "2,8,1", "optimizer": {"lr": 0.05}}
    spec["models"]["steep"] = {"type": "classification", "layers": "64,8,10", "optimizer": {"type": "sgd", "lr": 1e30}}
    spec["groups"]["fed"]["every"] = 3
    yield from running(tmp_path_factory, spec)


@pytest.mark.parametrize(("source", "copies"), [("s1", 1), ("cast", 2), ("dice", 1)])
def test_every_batch_is_processed_once_the_short_one_too(shared, source, copies):
    [phase] = experiment(
        shared, {"epochs": 3, "streams": [stream(source, "solo", rows=[0, 1001])]}, batch_size=10
    ).record["phases"]
    assert (counts(phase), phase["samples"]) == (303 * copies, 3003 * copies)
    shares = sorted(counts(worker) for worker in phase["workers"].values())
    assert shares == {"s1": [151, 152], "cast": [303, 303]}.get(source, shares) and shares[0] > 100


def test_a_frequency_throttles_and_routers_count_only_what_crosses_them(shared):
    record = experiment(shared, {"streams": [stream("slow", "solo1", rows=[0, 210])]}, batch_size=10).record
    assert record["phases"][0]["seconds"] > 0.95
    assert {name: each["batches"] for name, each in record["routers"].items()} == {"r1": 0, "r2": 21, "r3": 0}
    assert record["routers"]["r1"]["messages"] > 0 == record["routers"]["r3"]["messages"]


def test_fedavg_matches_a_weighted_mean_computed_separately(shared, torch):
    lanes = [[0, 250], [250, 330]]  # 8 and 3 batches, each ending in a short one
    streams = [stream("s1", "w1", rows=lanes[0]), stream("cast", "w2", rows=lanes[1])]
    scoring = {"type": "prediction", "streams": [stream("cast", "w")]}
    result = experiment(shared, {"streams": streams}, scoring, data={"shuffle": False})
    rows, trained = reference.digits(), reference.trained(result, "mlp", "fed")
    sgd = functools.partial(torch.optim.SGD, lr=0.05, momentum=0.5, weight_decay=0.01)
    first, second = (rows[start:stop].split(32) for start, stop in lanes)
    rounds = [(first[:3], second[:1]), (first[3:6], second[1:2]), (first[6:], second[2:])]
    expected = reference.fedavg(reference.untrained(result, "mlp", "fed"), rounds, sgd, rows_held=[250, 80])
    assert reference.distance(expected, trained) < 1e-5 and result.record["groups"]["fed"]["rounds"] == 3
    first, second = result.record["phases"][1]["workers"].values()
    assert first == second and first["accuracy"] == pytest.approx(reference.accuracy(trained, rows))


def test_a_member_without_a_stream_gets_the_final_weights(shared):
    scoring = {"type": "prediction", "streams": [stream("cast", "w")]}
    phases = experiment(shared, {"epochs": 2, "streams": [stream("s1", "w1")]}, scoring).record["phases"]
    assert phases[1]["workers"]["w2"] == phases[1]["workers"]["w1"] and phases[1]["accuracy"] > 0.8


def test_the_seed_alone_decides_the_result_even_with_several_sources(shared):
    def weights(seed):
        streams = [stream("s1", "solo1", "w"), stream("dice", "solo1", "w")]
        result = experiment(shared, {"epochs": 2, "streams": streams}, {"streams": streams}, seed=seed)
        return {name: (result.folder / name).read_bytes() for name in result.record["weights"]}

    assert weights(1) == weights(1) != weights(2)
    assert list(weights(1)) == ["weights/fed.safetensors", "weights/solo1.safetensors"]


def test_one_output_learns_two_named_classes_from_sorted_rows(shared):
    points = np.random.default_rng(0).normal(1000, 50, (600, 2))
    rows = sorted(("far" if x > y else "near", x, y) for x, y in points)
    shared.write("points.csv", "x;y;kind\n" + "".join(f"{x};{y};{kind}\n" for kind, x, y in rows))
    streams = [stream("s1", "binary")]
    data = {"path": "points.csv", "holdout": 0.25}
    record = experiment(
        shared, {"epochs": 10, "streams": streams}, {"type": "prediction", "streams": streams}, data=data
    ).record
    assert record["classes"] == ["far", "near"] and record["phases"][1]["accuracy"] > 0.93


def test_divergence_fails_the_run_by_name_and_keeps_earlier_results(shared):
    experiment(shared, {"streams": [stream("s1", "solo1")]}, {"streams": [stream("s1", "wild")]})
    record = shared.json("run", code=1)
    assert (
        not record["ok"]
        and "wild (client d on hub)" in record["error"]
        and "models.steep.optimizer.lr" in record["error"]
    )
    assert [phase["complete"] for phase in record["phases"]] == [True, False]
    assert record["weights"] == ["weights/solo1.safetensors"]


def test_a_new_experiment_changes_nothing(shared):
    experiment(shared, {"epochs": 2, "streams": [stream("s1", "solo1")]}, batch_size=7, seed=5)
    assert shared.changes() == {}


def test_metrics_are_served_to_the_clusters_certificates(shared):
    experiment(shared, {"streams": [stream("s1", "solo1")]})
    keys = shared.folder / ".deploy" / shared.spec["name"] / "keys"
    context = ssl.create_default_context(cafile=keys / "ca.pem")
    context.load_cert_chain(keys / "metrics-client.pem")
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler({}))
    entities = shared.entities()
    for entity, line in (
        ("c1", 'deploy_batches_received_total{endpoint="solo1"}'),
        ("s1", 'deploy_batches_sent_total{endpoint="s1"}'),
    ):
        with opener.open(f"https://127.0.0.1:{entities[entity].port}/metrics", timeout=10) as reply:
            values = dict(each.rsplit(" ", 1) for each in reply.read().decode().splitlines())
        assert float(values[line]) >= 57


@pytest.mark.parametrize("peer", ["no certificate", "another cluster's"])
def test_a_stranger_is_refused_on_every_port(shared, tmp_path, peer):
    context = ssl.create_default_context(cafile=shared.folder / ".deploy" / shared.spec["name"] / "keys/ca.pem")
    if peer == "another cluster's":
        Keys(tmp_path, shared.spec["name"]).save()
        context.load_cert_chain(tmp_path / "metrics-client.pem")
    declared = {entity.port for entity in shared.entities().values()}
    listening = {
        each.laddr for process in shared.processes() for each in process.net_connections("inet") if not each.raddr
    }
    assert listening == {("127.0.0.1", port) for port in declared}
    for port in declared:
        with socket.create_connection(("127.0.0.1", port), 5) as plain, pytest.raises(ssl.SSLError, match="ALERT"):
            context.wrap_socket(plain, server_hostname="127.0.0.1").recv(1)


def test_each_device_holds_only_its_own_key_and_never_the_authoritys(shared):
    keys = shared.folder / ".deploy" / shared.spec["name"] / "keys"
    held = [shared.slot(device) / "current/tls/device.key" for device in ("hub", "edge1", "edge2")]
    assert len({path.read_text() for path in held}) == 3
    assert not any(path.read_text() in (keys / "authority.pem").read_text() for path in held)
    assert {path.stat().st_mode & 0o077 for path in [*held, *keys.rglob("*.pem")]} == {0}
    assert "PRIVATE" not in (held[0].parent / "ca.pem").read_text()
