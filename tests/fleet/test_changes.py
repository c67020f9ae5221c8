"""Changing a live cluster: locks, rollback, saved plans, part of a fleet, and an `up` that is cut short."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from orchestrator.errors import DeployError
from orchestrator.fleet import connection
from orchestrator.fleet.apply import apply
from testbed.waiting import DEADLINE_SECONDS
from tests.conftest import unavailable
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import WEB_PLAYBOOK, fetch, is_running, wait_until

# `deploy up`, which sends itself a signal at one of its steps.
STRUCK = """
import dataclasses, os, sys, threading
from orchestrator import Project
from orchestrator.fleet import connection
operation, when, number = sys.argv[1:]
real, both, connection.LEASE_SECONDS = connection.Connection._exchange, threading.Barrier(2), 6

def request(self, call):
    name = call.operation

    def strike(moment):
        if (name, moment) == (operation, when):
            os.kill(os.getpid(), int(number))

    if (name, when) == (operation, "after one") and self.device == "edge":
        threading.Event().wait()  # until the other device has had its turn, and the signal comes
    strike("before")
    result = real(self, dataclasses.replace(call, on_sent=lambda size: strike("midway")))
    strike("after one")
    if (name, when) == (operation, "after all"):
        both.wait(), strike("after all")
    return result

connection.Connection._exchange = request
Project().up()
"""


def struck(workspace, operation, when, number=signal.SIGKILL):
    return subprocess.Popen([sys.executable, "-c", STRUCK, operation, when, str(int(number))], cwd=workspace.folder)


def served(workspace):
    """What each entity serves, once all are ready."""

    def ready():
        entities = workspace.entities().values()
        return all(each.state == "ready" for each in entities) and entities

    return {fetch(each, "bundle.bin")[:6] for each in wait_until(ready)}


def servers(workspace):
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return Counter(words[3] for words in commands if "http.server" in words and workspace.spec["name"] in words[-1])


def locks(workspace):
    return list(workspace.slot("hub").parents[2].glob(f"locks/*{workspace.spec['name']}*"))


def with_broken_router(workspace):
    workspace.write(
        "web.yaml", WEB_PLAYBOOK | {"entities": WEB_PLAYBOOK["entities"] | {"router": {"command": ["false"]}}}
    )


def test_an_up_killed_at_any_step_leaves_one_release_and_the_next_converges(workspace):
    workspace.with_web().project().up()
    steps = ["observe.observe", "releases.stage", "deployments.begin", "deployments.commit", "readiness.wait"]
    cases = [(step, when) for step in steps for when in ("after one", "after all")]
    cases += [("releases.stage", "midway"), ("deployments.confirm", "before"), ("deployments.confirm", "after all")]
    old = "first"
    for number, case in enumerate(cases):
        new = f"new {number:02}"
        workspace.write("bundle.bin", new + " " * (1 << 20))
        assert struck(workspace, *case).wait(DEADLINE_SECONDS) == -signal.SIGKILL, case
        wait_until(lambda: not locks(workspace))
        assert served(workspace) == {new if case == cases[-1] else old}, case
        workspace.project().up()
        assert served(workspace) == {old := new} and list(servers(workspace).values()) == [1] * 4, case
    assert not list(workspace.slot("edge").glob("staged/*"))


def test_an_up_killed_while_the_old_entities_are_slow_to_stop_leaves_them_running(workspace):
    slow = ["sh", "-c", 'trap "echo leaving; sleep 2; exit" TERM; sleep 600 & wait']
    workspace.with_web({"files": ["bundle.bin"], "entities": {"default": {"command": slow, "ready": "running"}}})
    workspace.project().up()
    workspace.write("bundle.bin", "second")
    with workspace.start("up") as up:
        wait_until(lambda: "leaving" in (workspace.slot("edge") / "entities/r2/log").read_text())
        up.kill()
    wait_until(lambda: not locks(workspace))
    assert all(workspace.pids().values()) and (workspace.slot("edge") / "current/bundle.bin").read_text() == "first"


def test_a_device_that_missed_the_confirmation_catches_up_and_all_roll_back_together(workspace):
    workspace.with_web().project().up()
    workspace.write("bundle.bin", "second")
    struck(workspace, "deployments.confirm", "after one").wait(DEADLINE_SECONDS)
    workspace.project().up()
    assert served(workspace) == {"second"}
    workspace.project().down(only=["r2"]), workspace.project().up()  # a repair, which is no release
    workspace.project().rollback()
    assert served(workspace) == {"first"}
    next(workspace.slot("edge").glob("releases/*/conn_*")).write_text("edited, and shared by both releases")
    with pytest.raises(DeployError, match="previous release were edited"):
        workspace.project().rollback()


def test_a_lock_names_its_holder_can_be_waited_for_and_ends_with_a_frozen_one(make_workspace):
    first, second = make_workspace().with_web(), make_workspace().with_web()
    first.project().up()
    first.write("bundle.bin", "second")
    with struck(first, "readiness.wait", "before", signal.SIGSTOP) as holder:
        try:
            wait_until(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_STOPPED)
            with pytest.raises(DeployError, match=rf"edge is locked by `deploy up` of \S+ \(pid {holder.pid},.*--wait"):
                second.save(first.spec).project().down()
            assert not second.project().status().unreachable
            with pytest.raises(DeployError, match="no release came before"):  # it has the lock by then
                second.project().rollback(wait=30)
            assert served(first) == {"first"}
        finally:
            holder.kill()
    assert first.project().up().changes and not wait_until(lambda: [locks(first)])[0]


def test_an_operator_that_is_only_slow_keeps_its_lock(workspace, monkeypatch):
    def outlast_the_lease(*given):
        start = time.monotonic()
        wait_until(lambda: signs and signs[-1] - start > 1.5 * connection.LEASE_SECONDS)
        assert len(locks(workspace)) == 2

    def send_keepalive(self):
        real(self)
        signs.append(time.monotonic())

    signs, real = [], connection.Connection._send_keepalive
    monkeypatch.setattr(connection, "LEASE_SECONDS", 3)
    monkeypatch.setattr(connection.Connection, "_send_keepalive", send_keepalive)
    monkeypatch.setattr(apply, "_check_disks", outlast_the_lease)
    workspace.with_web().project().up()
    assert served(workspace) == {"first"}


def test_a_release_that_fails_is_taken_back_everywhere_and_rollback_does_so_on_request(workspace):
    workspace.with_web().project().up()
    assert "no release came before" in workspace.cli("rollback", code=1).stderr
    workspace.write("bundle.bin", "second")
    workspace.spec["routers"]["r3"] = {"device": "edge", "links": ["r1"]}
    workspace.save().project().up()

    workspace.write("bundle.bin", "third"), with_broken_router(workspace)
    error = workspace.cli("up", code=1).stderr
    assert "is not ready: it exited with status 1" in error and "The previous release is back everywhere" in error
    assert served(workspace) == {"second"} and len(list(workspace.slot("edge").glob("releases/*"))) == 3

    changes = {(each["entity"], each["action"]) for each in workspace.json("rollback")["changes"]}
    assert {("r3", "stop"), ("r2", "restart")} < changes and fetch(workspace.entities()["r2"], "bundle.bin") == "first"
    assert "r3" in workspace.cli("rollback").stdout and served(workspace) == {"second"}

    assert "deploy rollback" in workspace.cli("up", "--no-rollback", code=1).stderr
    assert workspace.entities()["r2"].state == "restarting"
    workspace.project().rollback()
    assert served(workspace) == {"second"} and len(servers(workspace)) == 5


def test_a_rollback_touches_only_what_the_last_up_did_and_needs_every_device(workspace):
    workspace.with_web().project().up()
    workspace.write("bundle.bin", "second")
    workspace.project().up(only=["hub"])
    workspace.project().up(only=["edge"])
    assert {change.device for change in workspace.project().rollback()} == {"edge"}
    del workspace.spec["devices"]["edge"], workspace.spec["routers"]["r2"]
    workspace.save().project().up()
    with pytest.raises(DeployError, match="had r2 on a device that has left the spec"):
        workspace.project().rollback()


def test_a_connection_that_freezes_in_the_switch_leaves_the_old_release(web, lab, firewall, monkeypatch):
    web.project().up()
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 2), monkeypatch.setattr(connection, "LEASE_SECONDS", 3)
    real = connection.Connection._exchange

    def request(self, call):
        if (self.device, call.operation) == ("edge", "readiness.wait"):
            firewall(lab.hosts[1], "tcp dport 22 drop")
        return real(self, call)

    web.write("bundle.bin", "second")
    router = web.entities()["r2"]
    with (
        monkeypatch.context() as patch,
        pytest.raises(DeployError, match=r"(?s)edge: no answer.*readiness\.wait.*by itself"),
    ):
        patch.setattr(connection.Connection, "_exchange", request)
        web.project().up()
    wait_until(lambda: not list(lab.hosts[1].home.glob(".local/state/deploy/locks/*")))
    firewall.lift()
    assert served(web) == {"first"} and fetch(router, "bundle.bin") == "first"


def test_a_full_disk_leaves_the_old_release_and_down_still_works(workspace, tmp_path, monkeypatch):
    unavailable((sys.platform != "linux" or os.geteuid()) and "a small disk needs root on Linux")
    (home := tmp_path / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24M", "small", home], check=True)
    try:
        monkeypatch.setenv("DEPLOY_HOME", str(home))
        workspace.with_web().project().up()
        workspace.write("bundle.bin", "second" * (5 << 20))
        with pytest.raises(DeployError, match=r"needs .* free\. Make room"):
            workspace.project().up()
        monkeypatch.setattr(apply, "_check_disks", lambda *given: None)  # as if it filled up just after the check
        with pytest.raises(DeployError, match="No space left on device"):
            workspace.project().up()
        assert served(workspace) == {"first"} and not list(home.rglob("staged/*"))
        subprocess.run(["dd", "if=/dev/zero", f"of={home}/filler", "bs=4k"], capture_output=True)
        assert len(workspace.project().down().stopped) == 2 and not servers(workspace)
    finally:
        workspace.clean_up()
        subprocess.run(["umount", "--lazy", home], check=True)


def test_a_saved_plan_is_applied_exactly_or_refused_as_stale(workspace):
    workspace.with_web().cli("plan", "--out", "first.plan")
    assert "it is kept" in workspace.cli("plan", "--out", "deploy.yaml", code=2).stderr
    workspace.cli("up", "--plan", "first.plan")
    assert "hub, edge: what it holds or runs has changed" in workspace.cli("up", "--plan", "first.plan", code=1).stderr

    saved = workspace.folder / "second.plan"
    workspace.write("bundle.bin", "second")
    workspace.project().plan(only=["edge"], out=saved)
    workspace.write("bundle.bin", "thirds")
    with pytest.raises(DeployError, match=r"(?s)stale.*edge: what the spec"):
        workspace.project().up(plan=saved)
    workspace.write("bundle.bin", "second")
    applied = workspace.project().up(plan=saved).to_json()["changes"]
    assert applied == json.loads(saved.read_text())["changes"] and served(workspace) == {"first", "second"}


def test_only_limits_a_command_to_some_devices_or_entities(workspace):
    workspace.with_web().project().up()
    pids = workspace.pids()
    workspace.write("bundle.bin", "second")
    workspace.cli("up", "--only", "r1")
    assert {name for name, pid in workspace.pids().items() if pid != pids[name]} == {"r1"}
    assert [each["name"] for each in workspace.json("status", "--only", "edge,r1")["entities"]] == ["r1", "r2"]
    assert {line.entity for line in workspace.project().logs(["edge"])} == {"r2"}
    assert workspace.json("down", "--only", "apiServer")["stopped"] == {"hub": ["apiServer"]}
    assert workspace.project().down(without=["hub"]).stopped == {"edge": ["r2"]}
    assert {name for name, pid in workspace.pids().items() if pid} == {"mainServer", "r1"}
    assert "did you mean 'edge'" in workspace.cli("plan", "--only", "egde", code=2).stderr


def test_plan_sees_a_reboot_and_a_recycled_process_id_is_left_alone(workspace):
    workspace.with_web().project().up()
    entity = psutil.Process(workspace.pids()["r2"])
    for process in (entity.parent(), entity):
        process.kill()
    state = workspace.slot("edge") / "entities/r2/state.json"
    with subprocess.Popen(["sleep", "60"]) as bystander:
        record = json.loads(state.read_text())
        state.write_text(json.dumps(record | dict.fromkeys(("supervisor", "process"), (bystander.pid, "old boot/1"))))
        assert workspace.changes() == {("edge", "r2", "start"): "the device has rebooted"}
        workspace.project().up(), workspace.project().down()
        assert is_running(bystander.pid)
        bystander.kill()


def test_old_environments_are_pruned_and_purge_removes_only_what_we_made(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(home := tmp_path / "home"))
    use_only(monkeypatch, tmp_path / "links")
    workspace.with_web()
    for name in ("one", "two", "three"):
        make_wheel(tmp_path / "links", name, code="")
        workspace.write("web.yaml", WEB_PLAYBOOK | {"requirements": [f"{name}==1.0"]})
        workspace.project().up()
    assert {path.name for path in home.glob("environments/*/*.py")} == {"two.py", "three.py"}
    (home / "environments/notes.txt").touch()
    (workspace.slot("edge") / "data").symlink_to(workspace.folder)
    workspace.project().down(purge=True)
    assert workspace.path.exists() and [path.name for path in home.glob("environments/*")] == ["notes.txt"]
