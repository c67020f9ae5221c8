import ast
import json
import re
import subprocess
import sys

import pytest

from orchestrator.compiler.build import check
from orchestrator.compiler.placement import place_locally, place_on_devices
from orchestrator.errors import SpecError
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.spec.load import load_cluster
from tests.support.workspace import DIGITS, digits_spec

MODEL_KEYS = {
    *("modelType", "modelArgs", "layersSizes", "layerTypesList", "layers_functions", "lossMethod", "lossArgs", "lr"),
    *("epochs", "optimizer", "optimizerArgs", "infraType", "distributedSystemType", "distributedSystemArgs"),
    "distributedSystemToken",
}


def documents(workspace):
    paths = workspace.project().compile(workspace.folder / "out")
    return [json.loads(path.read_bytes()) for path in paths[:3]]


def standard(value):
    """What stock Nerlnet sees."""
    if isinstance(value, dict):
        return {key: standard(item) for key, item in value.items() if key != "x_deploy"}
    return [standard(item) for item in value] if isinstance(value, list) else value


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def test_digits_compiles_to_what_stock_nerlnet_reads(workspace):
    dc, conn, exp = map(standard, documents(workspace.with_digits()))

    assert all(isinstance(leaf, str) and " " not in leaf for leaf in leaves(dc))
    assert dc["nerlnetSettings"]["batchSize"] == "32"
    assert [(each["name"], each["entities"]) for each in dc["devices"]] == [
        ("hub", "mainServer,apiServer,r1,s1"),
        ("edge1", "r2,c1"),
        ("edge2", "c2"),
    ]
    assert len({each["ipv4"] for each in dc["devices"]}) == 3
    [source] = dc["sources"]
    assert source | {"port": ""} == {
        "name": "s1",
        "port": "",
        "frequency": "1000",
        "policy": "1",
        "epochs": "30",
        "type": "0",
    }
    assert [each["workers"] for each in dc["clients"]] == ["w1,fed_server", "w2"]
    models = {each["name"]: dc["model_sha"][each["model_sha"]] for each in dc["workers"]}
    assert {name: model["distributedSystemType"] for name, model in models.items()} == {
        "w1": "1",
        "w2": "1",
        "fed_server": "2",
    }
    [token] = {model["distributedSystemToken"] for model in models.values()}
    assert len(token) == 5 and set(models["w1"]) == MODEL_KEYS
    expected = {"modelType": "0", "layersSizes": "64,64,10,10", "layerTypesList": "1,3,3,5", "lr": "0.003"}
    expected |= {
        "layers_functions": "3,6,5,4",
        "lossMethod": "6",
        "optimizer": "5",
        "distributedSystemArgs": "SyncMaxCount=10",
    }
    assert models["w1"].items() >= expected.items()

    assert conn == {"connectionsMap": {"r1": ["mainServer", "s1"], "r2": ["r1", "c1", "c2"]}}

    assert (exp["batchSize"], exp["numOfFeatures"], exp["numOfLabels"]) == (32, "64", "10")
    assert (exp["experimentType"], exp["headersNames"]) == ("classification", "0,1,2,3,4,5,6,7,8,9")
    piece = {"sourceName": "s1", "workers": "w1,w2", "nerltensorType": "float"}
    assert [(phase["phaseType"], phase["sourcePieces"]) for phase in exp["Phases"]] == [
        ("training", [piece | {"startingSample": "0", "numOfBatches": "44"}]),
        ("prediction", [piece | {"startingSample": "1438", "numOfBatches": "11"}]),
    ]


def test_documents_without_our_keys_are_not_read_as_ours(workspace):
    dc, conn, exp = documents(workspace.with_digits())
    for wrong_dc, wrong_conn in [(standard(dc), conn), (dc, standard(conn)), (conn, dc), ([], conn)]:
        with pytest.raises(ValueError, match="that deploy wrote"):
            read_topology(wrong_dc, wrong_conn)
    with pytest.raises(ValueError, match="that deploy wrote"):
        read_exp(standard(exp))


def test_the_documents_hold_the_exact_meaning(workspace):
    spec = digits_spec()
    spec["clients"]["c"]["router"] = ["r2", "r1"]
    spec["sources"]["s1"] |= {"frequency": 0.25, "policy": "random"}
    spec["models"]["mlp"]["optimizer"] = {"type": "sgd", "lr": 1e-5, "momentum": 0.9}
    dc, conn, exp = documents(workspace.with_digits(spec))
    checked = check(load_cluster(workspace.path))

    assert read_topology(dc, conn) == place_locally(checked.cluster)
    assert read_exp(exp) == checked.experiment
    assert dc["sources"][0]["frequency"] == "1"
    assert {model["lr"] for model in dc["model_sha"].values()} == {"0.00001"}
    assert "c1" not in conn["connectionsMap"]["r1"], "stock would route through a client with two links"


def test_the_same_input_gives_the_same_bytes_in_any_folder_and_process(make_workspace):
    outputs = []
    for workspace in (make_workspace(), make_workspace()):
        workspace.with_digits().write("deploy.yaml", (DIGITS / "digits.yaml").read_text())
        names = workspace.cli("compile", "--out", "out").stdout.split()
        outputs.append({name: (workspace.folder / name).read_bytes() for name in names})
    assert outputs[0] == outputs[1]
    assert list(outputs[0]) == [f"out/{each}_digits.json" for each in ("dc", "conn", "exp")] + [
        "out/models/mlp.py",
        "out/models/mlp.json",
    ]
    source = outputs[0]["out/models/mlp.py"].decode()
    assert ast.parse(source) and re.findall(r"nn\.(Linear\(.*\)|ReLU)", source) == [
        "Linear(64, 64)",
        "ReLU",
        "Linear(64, 10)",
    ]


def test_ports_stay_put_as_the_spec_grows_and_differ_between_clusters(workspace):
    def ports(spec):
        topology = place_locally(load_cluster(workspace.with_digits(spec).path))
        return {name: entity.port for name, entity in topology.entities.items()}

    spec = digits_spec() | {"name": "one"}
    before = ports(spec)
    assert not set(before.values()) & set(ports(spec | {"name": "two"}).values())
    spec["devices"]["edge"]["count"] = 20
    spec["routers"] = {"r0": {"device": "hub", "links": ["r1"]}} | spec["routers"]
    assert ports(spec).items() > before.items()
    spec["devices"]["edge"]["count"] = 1000
    assert len(set(ports(spec).values())) == 1006


def test_a_simulation_uses_neither_the_addresses_nor_the_ports_of_real_devices(workspace):
    spec = digits_spec() | {"devices": {"hub": {"ipv4": "192.0.2.1"}, "edge": {"count": 2, "ipv4": "192.0.2.7"}}}
    spec["clients"]["c"]["port"], spec["routers"]["r1"]["port"] = 9000, 9001
    cluster = load_cluster(workspace.with_digits(spec).path)
    local, real = (
        place_locally(cluster),
        place_on_devices(cluster, {name: each.ipv4 for name, each in cluster.devices.items()}),
    )
    assert [real.entities[name].port for name in ("c1", "c2", "r1")] == [9000, 9000, 9001]
    assert {address.ipv4 for address in local.devices.values()} == {"127.0.0.1"}
    assert not {9000, 9001} & {entity.port for entity in local.entities.values()}


def test_streams_without_rows_split_them_evenly(workspace):
    spec = digits_spec()
    spec["sources"] = {"s": {"device": "edge", "router": "r2"}}
    for phase in spec["experiment"]["phases"]:
        phase["streams"] = [{"source": "s", "workers": ["fed"]}]
    phases = read_exp(documents(workspace.with_digits(spec))[2]).phases
    assert [(each.source, each.workers, each.start, each.stop) for phase in phases for each in phase.streams] == [
        ("s1", ("w1", "w2"), 0, 719),
        ("s2", ("w1", "w2"), 719, 1438),
        ("s1", ("w1", "w2"), 1438, 1617),
        ("s2", ("w1", "w2"), 1617, 1797),
    ]


def test_a_spec_that_states_its_data_compiles_without_the_file_but_does_not_run(workspace):
    with_file = documents(workspace.with_digits())
    (workspace.folder / "digits.csv").unlink()
    workspace.spec["experiment"]["data"] |= {"rows": 1797, "features": 64, "classes": 10}
    assert documents(workspace.save()) == with_file
    with pytest.raises(SpecError, match="no data file"):
        workspace.project().run()


def test_scoring_a_worker_that_never_trains_gets_a_warning(workspace):
    spec = digits_spec()
    del spec["groups"]
    spec["experiment"]["phases"][0]["streams"][0]["workers"] = ["w1"]
    assert "phase test scores w2, which no earlier phase trains" in workspace.with_digits(spec).cli("compile").stderr


def test_the_operator_imports_neither_torch_nor_zenoh(workspace):
    code = "import sys, orchestrator.cli, orchestrator.project as p; p.Project().plan(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=workspace.with_digits().folder, capture_output=True, text=True
    )
    assert "orchestrator.fleet.plan.plan" in done.stdout.split() and not {"torch", "zenoh"} & set(done.stdout.split())
