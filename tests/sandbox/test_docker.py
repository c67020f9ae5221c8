"""Simulated devices on a real Docker engine."""

import ipaddress
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import DeployError, SpecError
from orchestrator.sandbox import subnet
from orchestrator.sandbox.compose import project_name
from orchestrator.spec.load import load_cluster
from orchestrator.templating import render
from testbed.ring import BackgroundRun, ring_spec, weights_of
from tests.support.containers import containers
from tests.support.workspace import DIGITS, Workspace, unique_name, wait_until


def leftovers(engine, workspace):
    label = {"label": f"com.docker.compose.project={project_name(workspace.spec['name'])}"}
    kinds = {"containers": containers(engine, workspace), "networks": engine.networks.list(filters=label)}
    return {
        kind: len(found) for kind, found in (kinds | {"volumes": engine.volumes.list(filters=label)}).items() if found
    }


def test_containers_come_and_go_with_the_spec(make_workspace, engine):
    web, elsewhere = make_workspace().with_web(), make_workspace()
    web.spec["devices"] = {"hub": {"ssh": "127.0.0.1:1", "memory": "200M", "cpus": 0.5}, "edge": {"ipv4": "127.0.0.9"}}
    changes = web.save().changes(on="docker")
    assert {("hub", None, "start"), ("edge", "r2", "start")} <= set(changes) and leftovers(engine, web) == {}
    assert {each.state for each in web.entities(on="docker").values()} == {"stopped"}

    assert " on docker: " in web.cli("up", "--on", "docker").stderr.splitlines()[0]
    first, pids = containers(engine, web), web.pids()
    addresses = {each.device: each.ipv4 for each in web.entities().values()}
    for device, container in first.items():
        [network] = container.attrs["NetworkSettings"]["Networks"].values()
        assert network["IPAddress"] == addresses[device] and ipaddress.ip_address(addresses[device]).is_private
        assert [binding["HostIp"] for bindings in container.ports.values() for binding in bindings] == ["127.0.0.1"]
        assert {row[0] for row in container.top()["Processes"] if "http.server" in row[-1]}.isdisjoint({"root", "0"})
    limits = first["hub"].attrs["HostConfig"]
    assert (limits["Memory"], limits["NanoCpus"]) == (200 << 20, 5 * 10**8)
    assert web.changes() == {}

    web.spec["devices"] = {"added": {}} | web.spec["devices"]
    web.spec["routers"]["r3"] = {"device": "added", "links": ["r2"]}
    assert {each.device for each in web.save().project().up().changes if each.action != "push"} == {"added"}
    assert web.pids().items() > pids.items()
    assert {name: each.id for name, each in containers(engine, web).items() if name in first} == {
        name: each.id for name, each in first.items()
    }

    del web.spec["devices"]["added"], web.spec["routers"]["r3"]
    web.save().project().chaos("stop", "edge")
    assert "its container is stopped" in web.cli("status", code=1).stderr
    web.project().up()
    assert set(containers(engine, web)) == {"hub", "edge"} and web.pids()["r1"] == pids["r1"]

    web.project().chaos("cut", "edge")
    elsewhere.save(web.spec).cli("down", "--on", "docker")
    assert leftovers(engine, web) == {"volumes": 1}
    elsewhere.cli("down", "--on", "docker", "--purge")
    assert leftovers(engine, web) == {}


def test_a_containers_host_key_is_pinned(workspace, engine):
    workspace.with_web().project(on="docker").up()
    script = "key=/etc/ssh/ssh_host_ed25519_key; rm $key*; ssh-keygen -q -t ed25519 -N '' -f $key"
    assert containers(engine, workspace)["edge"].exec_run(["sh", "-ec", script]).exit_code == 0
    assert "host key has changed" in workspace.project().status().unreachable["edge"]


@pytest.mark.parametrize("key", ["delay", "loss"])
def test_an_impairment_is_enforced_or_refused_by_name(workspace, engine, key):
    workspace.with_web().spec["devices"]["edge"] = {key: {"delay": "20ms", "loss": "1%"}[key]}
    try:
        workspace.save().project(on="docker").up()
    except DeployError as error:
        assert f"`{key}` on edge: the kernel needs sch_netem" in str(error) and leftovers(engine, workspace) == {}
    else:
        assert containers(engine, workspace)["edge"].exec_run("tc qdisc").output.decode().count(f"{key} ") == 2


@pytest.fixture(scope="module")
def standing(tmp_path_factory, engine):
    """Its specs share one name, and so one install of PyTorch."""
    workspace = Workspace(tmp_path_factory.mktemp("docker") / "project").with_digits(ring_spec(unique_name()))
    yield workspace
    workspace.clean_up()


def bring_up(workspace, spec):
    workspace.save(spec | {"name": workspace.spec["name"]}).project(on="docker").up()
    return workspace


def digits():
    return yaml.safe_load((DIGITS / "digits.yaml").read_text().replace("3e-3", "0.003"))


@pytest.mark.timeout(1800)
def test_digits_trains_on_three_containers_with_one_install(standing, engine):
    done = standing.save(digits() | {"name": standing.spec["name"]}).cli("up", "--on", "docker")
    assert done.stderr.count("Installing torch") == 1 and len(containers(engine, standing)) == 3
    record = standing.json("run")
    assert record["phases"][1]["accuracy"] >= 0.95
    assert [phase["batches"] for phase in record["phases"]] == [{"sent": n, "done": n, "lost": 0} for n in (1380, 12)]


def test_a_small_model_syncs_over_a_1_mbit_link_even_after_it_is_cut(standing):
    spec = digits()
    spec["devices"] = {"hub": {}, "edge1": {}, "edge2": {"rate": "1 Mbit/s"}}
    spec["clients"] = {f"c{n}": {"device": f"edge{n}", "router": "r2", "workers": {f"w{n}": "mlp"}} for n in (1, 2)}
    spec["groups"]["fed"]["members"] = ["w1", "w2"]
    spec["experiment"]["phases"] = [
        {"name": "train", "type": "training", "epochs": 4, "streams": [{"source": "s1", "workers": "fed"}]}
    ]
    project = bring_up(standing, spec).project()
    project.chaos("cut", "edge2")
    project.chaos("restore", "edge2")
    record = project.run().record
    [phase] = record["phases"]
    assert record["ok"] and record["notices"] == [] and record["groups"]["fed"]["rounds"] == 10
    assert phase["seconds"] > phase["workers"]["w2"]["samples"] * 65 * 32 / 1e6, (
        "the link is faster than it was set to be"
    )


def test_a_source_streams_a_set_larger_than_its_memory(standing):
    spec, rows = digits(), 780_000
    np.save(standing.folder / "large.npy", np.random.default_rng(0).integers(0, 10, (rows, 65), np.uint8))
    spec["devices"]["small"], spec["sources"]["s1"]["device"] = {"memory": "96M"}, "small"
    spec["experiment"] |= {"data": "large.npy", "batch_size": 4096}
    spec["experiment"]["phases"] = [spec["experiment"]["phases"][0] | {"epochs": 1}]
    result = bring_up(standing, spec).project().run()
    assert result.ok and result.phases[0].samples == rows and result.entities["s1"].restarts == 0
    assert result.routers["r1"].bytes > 2 * (96 << 20) > 3 * result.entities["s1"].peak_memory


@pytest.fixture
def ring(standing):
    return bring_up(standing, ring_spec("", epochs=8))


@pytest.mark.parametrize(("fault", "attempts"), [("stop", 2), ("cut", 1)])
def test_a_device_that_goes_and_returns_costs_nothing(ring, fault, attempts):
    reference = ring.project().run()
    run = BackgroundRun(ring.project).reach("train", 10)
    ring.project().chaos(fault, "edge2")
    [(_, text)] = wait_until(lambda: run.warnings[:1])
    assert "edge2" in text
    ring.project().chaos("restore", "edge2")
    result = run.result()
    assert result.ok and result.record["phases"][1]["attempts"] == attempts
    assert "edge1" not in str(result.record["notices"]), "its router must not stall on the lost device"
    assert weights_of(result) == weights_of(reference)


def test_losing_the_api_servers_device_keeps_the_finished_phases(ring):
    run = BackgroundRun(ring.project).reach("train", 30)
    ring.project().chaos("stop", "hub")
    result = run.result()
    assert not result.ok and "hub" in result.record["error"] and weights_of(result)
    assert [phase["complete"] for phase in result.record["phases"]] == [True, False]


def test_a_missing_engine_compose_or_permission_gets_one_clear_message(workspace, engine, tmp_path, monkeypatch):
    def message():
        done = workspace.cli("up", "--on", "docker", code=1)
        [_, line] = done.stderr.splitlines()
        return line

    workspace.with_web()
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
        assert "no Docker engine answers" in message()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "no `docker` command" in message()
        (tmp_path / "docker").symlink_to(shutil.which("false", path=os.defpath))  # a client with no plugins
        assert "`docker compose` is missing" in message()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setpriv")
def test_an_engine_that_the_user_may_not_use_says_so(workspace, engine, monkeypatch):
    monkeypatch.chdir(workspace.with_web().folder)
    with socket.socket(socket.AF_UNIX) as locked:
        locked.bind("locked")
        os.chmod("locked", 0)
        monkeypatch.setenv("DOCKER_HOST", "unix:///proc/self/cwd/locked")
        as_mortal = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
        done = subprocess.run(
            [*as_mortal, sys.executable, "-m", "orchestrator", "plan", "--on", "docker"], capture_output=True, text=True
        )
    assert done.returncode == 1 and "no permission" in done.stderr and "docker group" in done.stderr


def test_the_subnet_avoids_the_hosts_routes():
    linux = "default via 192.0.2.1\n0.0.0.0/1 dev tun0\n198.18.0.0/16 dev br0\nlocal 198.19.0.5 dev lo table local\n"
    mac = "Destination Gateway\ndefault 192.0.2.1\n10.8/16 link#5\n192.168.1 link#4\nfe80::%lo0/64 x\n"
    routes = subnet.parse_routes(linux + mac)
    assert list(map(str, routes)) == ["198.18.0.0/16", "198.19.0.5/32", "10.8.0.0/16", "192.168.1.0/24"]
    assert not any(subnet.choose_subnet(str(n), routes).overlaps(route) for n in range(200) for route in routes)
    assert not subnet.choose_subnet("x", [subnet.POOLS[0]]).overlaps(subnet.POOLS[0])


@given(st.text("0123456789./ \nlocal", max_size=40))
def test_any_route_table_can_be_read(text):
    assert ipaddress.ip_network("10.1.0.0/16") in subnet.parse_routes(f"{text}\n10.1.0.0/16 dev x")


@given(st.text('ab$"\\\n{}: #', max_size=12))
def test_text_in_a_compose_file_stays_text(text):
    compose = yaml.safe_load(render("compose.yaml.j2", project=text, services=[], subnet="", environments=""))
    assert compose["name"] == text.replace("$", "$$")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("memory", text, 512 << 20) for text in ("512M", "512 MiB", "0.5g")),
        *(("rate", text, 10**6) for text in ("1mbit", "1 Mbit/s", "1Mbps", "1000kbit")),
        ("delay", "40 ms", 0.04),
        ("loss", "1.5%", 1.5),
        ("loss", "0", 0),
        *(
            (key, text, None)
            for key, text in [("memory", "512"), ("rate", "1MB/s"), ("rate", "1MBps"), ("loss", "0.1")]
        ),
    ],
)
def test_a_limit_needs_a_unit_that_leaves_no_doubt(workspace, key, text, value):
    workspace.with_web().spec["devices"]["edge"] = {key: text}
    cluster = load_cluster(workspace.save().path)
    if value is None:
        with pytest.raises(SpecError, match=rf"devices\.edge\.{key}: .* known unit"):
            cluster.raise_problems()
    else:
        assert getattr(cluster.devices["edge"].hardware, key) == value
