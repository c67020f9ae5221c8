"""Devices that move or change their address, also among hosts that share one home. `down` leaves nothing running."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from orchestrator.agent import deployments, lifecycle, locks, machines, unattended
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Refusal, Slot
from orchestrator.errors import DeployError
from orchestrator.fleet import fleet
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.targets.local import local_pipe
from testbed.hosts import UID
from testbed.waiting import DEADLINE_SECONDS
from tests.support.events import Warnings
from tests.support.workspace import WEB_PLAYBOOK, fetch, wait_until

# `deploy up`, killed once every device has started its entities.
KILLED_UP = """
import os, signal
from orchestrator import Project
from orchestrator.fleet.apply import switchover
switchover.Switchover._confirm = lambda *given: os.kill(os.getpid(), signal.SIGKILL)
Project().up()
"""


def killed_up(workspace):
    done = subprocess.run([sys.executable, "-c", KILLED_UP], cwd=workspace.folder, timeout=DEADLINE_SECONDS)
    assert done.returncode == -signal.SIGKILL


def servers(workspace, host=None):
    """The cluster's entities, as the kernel knows them."""
    found = []
    for pid in host.pids() if host else psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess):
            words = psutil.Process(pid).cmdline()
            if "http.server" in words and workspace.spec["name"] in words[-1]:
                found.append(psutil.Process(pid))
    return found


def counts(workspace, lab):
    return [len(servers(workspace, host)) for host in lab.hosts]


def move(workspace, **hosts):
    workspace.spec["devices"] |= {device: {"ssh": host} for device, host in hosts.items()}
    return workspace.save()


@pytest.fixture
def home(lab, web):
    """The home of all three hosts, on which `web` is up."""
    (folder := lab.folder / web.spec["name"]).mkdir()
    os.chown(folder, UID, UID)
    web.write("config", lab.ssh_config(extra="Port 2222"))
    with contextlib.ExitStack() as stack:
        for host in lab.hosts:
            stack.enter_context(lab.machine(host, folder))
        web.project().up()
        yield folder / ".local/state/deploy"
    shutil.rmtree(web.folder / ".deploy")  # its processes have ended with their machines


def test_a_device_that_moves_within_a_shared_home_leaves_nothing_behind(web, lab, home):
    changes = move(web, edge="host2").changes()
    assert changes["edge", "r2", "stop"] == "its device moves to host2"
    assert changes["edge", "r2", "start"] == "it is not running"
    web.project().up()
    assert counts(web, lab) == [3, 0, 1] and web.changes() == {}
    with pytest.raises(DeployError, match="edge has moved"):
        web.project().rollback()

    move(web, hub="host2", edge="host0").project().up()
    assert counts(web, lab) == [1, 0, 3] and fetch(web.entities()["r2"], "bundle.bin") == "first"

    stopped = move(web, edge="host1").project().down(purge=True).stopped
    assert stopped["edge"] == ["r2"] and counts(web, lab) == [0, 0, 0] and not (home / "clusters").exists()


@pytest.mark.parametrize("verb", ["up", "down"])
def test_the_old_host_stops_an_entity_that_has_no_supervisor_to_tell(web, lab, home, verb):
    """Nor can one that an earlier release started be told through the home."""
    servers(web, lab.hosts[1])[0].parent().kill()
    getattr(move(web, edge="host2").project(), verb)(only=["edge"])
    assert counts(web, lab) == [3, 0, 1 if verb == "up" else 0]


def test_a_move_that_fails_or_is_killed_goes_back_to_the_old_host(web, lab, home):
    broken = WEB_PLAYBOOK["entities"] | {"api_server": {"command": ["false"]}}
    move(web, edge="host2").write("web.yaml", WEB_PLAYBOOK | {"entities": broken})
    with pytest.raises(DeployError, match=r"The previous release is back everywhere\. "):
        web.project().up()
    wait_until(lambda: counts(web, lab) == [3, 1, 0])

    web.write("web.yaml", WEB_PLAYBOOK)
    killed_up(web)
    wait_until(lambda: counts(web, lab) == [3, 1, 0] and not list(home.rglob("undo.json")))
    web.project().up()
    assert counts(web, lab) == [3, 0, 1]


def test_an_old_host_that_is_unknown_or_unreachable_is_cleared_through_the_home(
    web, lab, home, make_workspace, firewall
):
    stranger = make_workspace().with_web()
    stranger.write("config", (web.folder / "config").read_text())
    move(stranger.save(json.loads(json.dumps(web.spec))), edge="host2")
    assert stranger.entities()["r2"].detail == "it runs on host1, which shares this home"
    assert {device for device, cause in stranger.project().plan().obstacles if cause.code == "other_keys"} == {
        "hub",
        "edge",
    }

    firewall(lab.hosts[1], "tcp dport 2222 reject with tcp reset")
    move(web, edge="host2").project().up()
    assert counts(web, lab) == [3, 0, 1]

    del stranger.spec["devices"]["edge"], stranger.spec["routers"]["r2"]
    assert stranger.save().project().down().stopped["edge"] == ["r2"] and counts(web, lab) == [0, 0, 0]


def in_agent(monkeypatch, workspace, device):
    """A request as the local agent of that device would get it, but in this process."""
    monkeypatch.setattr("orchestrator.agent.slot._HOME", os.environ["DEPLOY_HOME"])
    return Request(Slot("local", workspace.spec["name"], device), is_heard=False)


def as_if_started_on(workspace, machine):
    path = workspace.slot("edge") / "entities/r2/state.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"machine": machine}))


def test_a_supervisor_elsewhere_that_does_not_end_is_named(workspace, monkeypatch):
    workspace.with_web().project().up()
    supervisor = psutil.Process(workspace.pids()["r2"]).parent()
    supervisor.suspend()
    as_if_started_on(workspace, {"name": "far", "id": "1", "namespace": "another"})
    monkeypatch.setattr(machines, "STOP_SECONDS", 0)
    monkeypatch.setattr(lifecycle.processes, "end", lambda *given, **named: set())  # it is out of reach
    request = in_agent(monkeypatch, workspace, "edge")
    try:
        for _ in range(2):  # the first try must not lose what the second needs
            with pytest.raises(Refusal, match="r2 still runs on far, which shares this home"):
                lifecycle.stop(request, None)
    finally:
        supervisor.resume()
    workspace.project().down()
    assert not servers(workspace)


def test_at_boot_a_machine_leaves_alone_what_another_had_started(workspace):
    workspace.with_web().project().up()
    entity = psutil.Process(workspace.pids()["r2"])
    for process in (entity.parent(), entity):
        process.kill()
    wait_until(lambda: workspace.entities()["r2"].detail.startswith("it was killed"))
    agent = Connection(local_pipe(), "local", workspace.spec["name"], "edge")
    agent.open()
    with contextlib.closing(agent):
        as_if_started_on(workspace, {"name": "far", "id": "1", "namespace": ""})
        assert agent.call(lifecycle.revive) == []
        as_if_started_on(workspace, machines.this_machine() | {"name": "its earlier name"})
        assert agent.call(lifecycle.revive) == ["r2"]


def test_entities_end_when_their_files_are_deleted_but_not_when_the_home_is_out_of_sight(workspace, monkeypatch):
    workspace.with_web().project().up()
    shutil.rmtree(workspace.slot("hub"))
    wait_until(lambda: len(servers(workspace)) == 1)

    monkeypatch.setattr(machines, "LOOK_SECONDS", 0)
    shutil.copytree(workspace.slot("edge") / "entities/r2", folder := workspace.folder / "mounted")
    post = machines.Post(str(folder))
    hidden = folder.rename(workspace.folder / "unmounted")
    assert not post.is_lost()
    shutil.rmtree(hidden)
    assert post.is_lost()


@pytest.mark.parametrize("rule", ["reject with tcp reset", "drop"])
def test_an_edited_address_of_the_same_machine_is_no_move(web, lab, firewall, monkeypatch, rule):
    monkeypatch.setattr(fleet, "EARLY_SECONDS", 0.5)
    web.project().up()
    pids = web.pids()
    edge = lab.hosts[1]
    firewall(edge, f"tcp dport 22 {rule}")
    with lab.second_sshd(edge):
        web.write("config", lab.ssh_config(extra=f"Host new\n  HostName {edge.ipv4}\n  Port 2222"))
        heard = Warnings()
        assert not move(web, edge="new").project(events=heard).up().changes and not heard.texts
        assert web.pids() == pids
        assert web.project().down().stopped["edge"] == ["r2"]


def test_a_move_from_an_unreachable_host_is_called_a_move_until_that_host_is_cleared(web, lab, firewall):
    web.project().up()
    firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")
    for _ in range(2):  # by the second, the new host has a deployment too
        assert (
            "edge has moved to host2, and may still run entities at host1" in move(web, edge="host2").cli("up").stderr
        )
    firewall.lift()
    web.project().down(purge=True)
    assert counts(web, lab) == [0, 0, 0] and not lab.hosts[1].slot(web.spec["name"], "edge").exists()


def test_an_ssh_option_that_leads_to_another_host_is_a_move(web, lab):
    web.project().up()
    web.spec["devices"]["edge"]["ssh_options"] = [f"HostName={lab.hosts[2].ipv4}"]
    web.save().project().down()
    assert counts(web, lab) == [0, 0, 0]


def test_a_rollback_is_refused_after_one_device_was_down_and_says_so(workspace):
    project = workspace.with_web().project()
    project.up()
    project = workspace.save(workspace.spec | {"env": {"LEVEL": "2"}}).project()
    project.up()
    project.down(only=["edge"])
    project.up()
    with pytest.raises(DeployError, match="edge has moved, or has been down"):
        project.rollback()


def test_a_killed_first_up_leaves_nothing_running_and_a_failed_one_stays_to_be_looked_at(workspace):
    def is_over():
        return not list(workspace.slot("hub").parents[2].glob(f"locks/*{workspace.spec['name']}*"))

    workspace.with_web()
    for _ in ("with no files on the devices", "after a down"):
        killed_up(workspace)
        wait_until(is_over)
        assert not servers(workspace) and {each.state for each in workspace.entities().values()} == {"stopped"}
        workspace.project().up()
        with pytest.raises(DeployError, match="no release came before"):
            workspace.project().rollback()
        workspace.project().down()

    workspace.write("web.yaml", {"entities": WEB_PLAYBOOK["entities"] | {"api_server": {"command": ["false"]}}})
    with pytest.raises(DeployError, match="apiServer is not ready"):
        workspace.project().up()
    wait_until(is_over)
    assert len(servers(workspace)) == 3


def test_a_boot_takes_back_an_unconfirmed_up_unless_it_is_still_under_way(workspace, monkeypatch):
    workspace.with_web().project().up()
    in_agent(monkeypatch, workspace, "edge")
    reverted = []
    monkeypatch.setattr(unattended.deployments, "revert", reverted.append)
    monkeypatch.setattr(unattended.os, "umask", lambda mask: 0)
    place = ["local", workspace.spec["name"], "edge"]
    agent = Connection(local_pipe(), *place)
    agent.open()
    with contextlib.closing(agent):
        agent.call(locks.take, "another host's up", seconds=0, lease_seconds=0)
        agent.call(deployments.begin, stop=[], may_revert=True)
        unattended.main(place, [])
        assert not reverted
        agent.call(locks.release)
        unattended.main(place, [])
        assert len(reverted) == 1
