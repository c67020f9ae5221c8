"""Which Python a device runs, and where it keeps its files: found, or named with the keys `python` and `home`."""

import os
import shutil
import sys

import pytest

from orchestrator.agent import services
from orchestrator.agent.commands import PYTHON
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Slot
from orchestrator.errors import DeployError, SpecError, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.load import resolve_cluster
from testbed import pythons
from testbed.hosts import SHELLS
from testbed.pythons import conda
from tests.conftest import unavailable
from tests.support.pythons import programs, write_script
from tests.support.workspace import WEB_PLAYBOOK, digits_spec, fetch, is_running


@pytest.fixture(autouse=True)
def other_pythons():
    unavailable(pythons.why_unavailable())


@pytest.fixture
def edge_has(web, lab):
    """Gives the edge's login these programs, and no others on its PATH."""
    home = lab.hosts[1].home
    web.write("web.yaml", WEB_PLAYBOOK | {"needs": {"python": "3.10"}})

    def install(links):
        for name, target in links.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).symlink_to(target)
        (home / ".bashrc").write_text("PATH=/home/bin")

    yield install
    (home / ".bashrc").unlink(missing_ok=True)
    for folder in ("bin", "miniconda3", "my env"):
        shutil.rmtree(home / folder, ignore_errors=True)


def real(version):
    return str(conda(version).resolve())


@pytest.mark.parametrize(
    ("links", "chosen"),
    [
        ({"bin/python3": conda("3.15"), "bin/python3.10": conda("3.10")}, "3.15"),
        ({"bin/python3": conda("3.8"), "bin/python3.15": conda("3.15"), "bin/python3.11": conda("3.11")}, "3.11"),
        ({"bin/python3": conda("3.6"), "bin/python3.10": "/bin/false", "bin/python3.11": conda("3.11")}, "3.11"),
        ({"bin/python3": conda("3.8"), "miniconda3/bin/python3.10": conda("3.10")}, "3.10"),
        ({"bin/python3.8": conda("3.8"), "bin/python3.11": conda("3.11")}, "3.11"),
    ],
    ids=["python3 will do", "the oldest that will", "a shim that fails", "off the PATH", "no python3"],
)
def test_a_python_that_will_do_is_found(web, edge_has, links, chosen):
    edge_has(links)
    web.project().up()
    assert programs(web)["r2"] == real(chosen)
    assert web.changes() == {}


def test_where_none_will_do_the_version_is_named_and_the_cluster_still_comes_down(web, lab, edge_has):
    web.project().up()
    pids = web.pids().values()
    edge_has({"bin/python3": conda("3.6")})
    cause = web.project().plan().unreachable["edge"]
    assert cause.code == "no_python" and "/home/bin/python3 is 3.6" in cause

    edge_has({"bin/python3.8": conda("3.8")})
    with pytest.raises(DeployError, match=r"r2 needs Python 3.10 or newer, and python3 there is 3\.8.*key `python`"):
        web.project().up()
    web.project().down()
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("user", SHELLS)
def test_both_keys_reach_a_device_as_written_under_any_login_shell(web, lab, edge_has, user):
    odd = """it's $HOME; "é" `id` *"""
    edge_has({f"my env/{odd}": conda("3.10")})
    keys = {"ssh": f"{user}@host1", "python": f"~/my env/{odd}", "home": f"~/{odd}"}
    overlay = web.write("devices.yaml", {"devices": {"edge": keys}})
    web.project(devices=overlay).up()
    assert programs(web)["r2"] == real("3.10") and fetch(web.entities()["r2"], "bundle.bin") == "first"
    slot = lab.hosts[1].home / odd / "clusters" / web.spec["name"] / "edge"
    assert (slot / "current").exists() and not lab.hosts[1].slot(web.spec["name"], "edge").exists()
    web.project().down(purge=True)
    assert not slot.exists()


@pytest.mark.parametrize("on", ["local", "ssh"])
@pytest.mark.parametrize(
    ("python", "problem"),
    [
        ("~/absent/python", "there is no such program"),
        ("python3.99", "there is no such program"),
        ("/usr", "there is no such program"),
        (str(conda("3.6")), "it is Python 3.6"),
    ],
)
def test_a_named_python_that_cannot_run_is_refused_and_does_not_hinder_down(web, on, python, problem):
    web.project(on=on).up()
    pids = web.pids()
    web.spec["devices"]["edge"]["python"] = python
    with pytest.raises(DeployError, match=f"edge: its `python` is {python}, and {problem}"):
        web.save().project().up()
    assert web.pids() == pids
    web.project().down()
    assert not any(map(is_running, pids.values()))


def test_another_python_restarts_that_device_and_rollback_returns_to_the_first(workspace):
    workspace.with_web().spec["devices"]["edge"]["python"] = str(conda(pythons.OLDEST_FOR_AGENT))
    workspace.save().project().up()
    workspace.spec["devices"]["edge"]["python"] = str(conda(pythons.NEWEST))
    assert list(workspace.save().changes()) == [("edge", "r2", "restart")]
    workspace.project().up()
    assert programs(workspace)["r2"] == real(pythons.NEWEST)
    workspace.project().rollback()
    assert programs(workspace)["r2"] == real(pythons.OLDEST_FOR_AGENT)


def test_a_name_is_looked_up_on_the_path(workspace, tmp_path, monkeypatch):
    write_script(tmp_path / "bin/lab-python", conda("3.10"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    workspace.with_web().spec["devices"]["edge"]["python"] = "lab-python"
    workspace.save().project().up()
    assert programs(workspace)["r2"] == real("3.10")


def test_a_local_device_that_uses_the_gpu_takes_the_python3_on_the_path(workspace, tmp_path, monkeypatch):
    write_script(tmp_path / "bin/python3", conda("3.10"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr("orchestrator.agent.observe.has_gpu", lambda: True)
    spec = digits_spec()
    spec["clients"]["c"]["cuda"] = True
    devices = workspace.with_digits(spec).project().plan().devices
    assert devices["edge1"].release.units["c1"].job.command[0] == str(conda("3.10"))
    assert devices["hub"].release.units["r1"].job.command[0] == os.path.realpath(sys.executable)


@pytest.mark.parametrize("on", ["local", "ssh"])
def test_an_edited_home_leaves_nothing_running_in_the_old_one(web, lab, tmp_path, on):
    seen_here, seen_there = (tmp_path, tmp_path) if on == "local" else (lab.hosts[1].home, "~")

    def move_to(folder):
        web.spec["devices"]["edge"]["home"] = f"{seen_there}/{folder}"
        return web.save().project(on=on)

    move_to("first").up()
    first = web.pids()["r2"]
    move_to("second").up()
    second = web.pids()["r2"]
    assert not is_running(first) and fetch(web.entities()["r2"], "bundle.bin") == "first"
    assert web.changes() == {}
    move_to("third").down(purge=True)
    assert not is_running(second) and not list(seen_here.glob(f"second/*/{web.spec['name']}"))


def test_the_overlay_may_set_them_for_one_of_a_counted_device(workspace):
    workspace.with_web().spec["devices"]["spare"] = {"count": 2, "python": "python3.11", "home": "/data/"}
    overlay = workspace.save().write("devices.yaml", {"devices": {"spare2": {"home": "~/other"}}})
    devices = resolve_cluster(Document(workspace.path), overlay).devices
    found = [(devices[name].python, devices[name].home) for name in ("spare1", "spare2")]
    assert found == [("python3.11", "/data"), ("python3.11", "~/other")]


@pytest.mark.parametrize("key", ["python", "home"])
def test_docker_refuses_them(workspace, key):
    workspace.with_web().spec["devices"]["edge"][key] = "/opt/somewhere"
    with pytest.raises(UsageError, match="edge cannot have the keys `python` and `home` on Docker"):
        workspace.save().project(on="docker").up()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("python", 3.11, "is a version, not a program"),
        ("python", "venv/bin/python", "could be anywhere"),
        ("python", "python3 -u", "could be anywhere"),
        ("python", "/bin/python\n", "cannot hold"),
        ("home", "data", "could be anywhere"),
        ("home", "$HOME/data", "could be anywhere"),
        ("home", "/data/a:b", "cannot hold ':'"),
        ("home", "/data/yes!", "cannot hold '!'"),
    ],
)
def test_a_value_that_cannot_work_is_a_mistake_in_the_spec(workspace, key, value, cause):
    workspace.with_web().spec["devices"]["edge"][key] = value
    with pytest.raises(SpecError, match=rf"devices\.edge\.{key}: .*{cause}"):
        workspace.save().project().plan()


def test_a_service_follows_its_python_and_each_home_has_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(services, "_linger", lambda purpose: None)
    text = f"ExecStart={PYTHON} {services.STARTER}"
    slots = []
    for home in ("old", "new"):
        monkeypatch.setattr("orchestrator.agent.slot._HOME", str(tmp_path / home))
        slots.append(Slot("clusters", "lab", "edge"))
        services.configure(Request(slots[-1], is_heard=False), text)
    old, new = slots
    services.configure(Request(old, is_heard=False), None)
    assert (services.installed(old), services.installed(new)) == (None, text)
    monkeypatch.setattr("sys.executable", "/another/python")
    assert services.installed(new) not in (None, text)
