"""Running a training cluster day to day: lost devices, other operators, secrets, and looking at it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from orchestrator.compiler.release import certificates, keys
from orchestrator.errors import DeployError, UsageError
from testbed.ring import BackgroundRun
from tests.support.experiments import running
from tests.support.terminal import AtTerminal
from tests.support.workspace import digits_spec, wait_until


def star_spec(epochs=2):
    spec = digits_spec(epochs)
    spec["routers"], spec["clients"]["c"]["router"] = {"r1": {"device": "hub"}}, "r1"
    spec["sources"]["slow"] = {"device": "hub", "frequency": 2}
    return spec


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from running(tmp_path_factory, star_spec())


@pytest.mark.timeout(900)
def test_up_and_run_go_on_without_a_device_which_then_returns(workspace, lab, firewall):
    devices = {"hub": {"ssh": "host0"}, "edge": {"count": 2, "ssh": ["host1", "host2"]}}
    workspace.with_digits(star_spec() | {"devices": devices, "ssh_config": str(lab.folder / "ssh_config")})
    workspace.project().up()
    pids = workspace.pids()
    firewall(lab.hosts[2], "tcp dport 22 reject with tcp reset")
    refusal = workspace.cli("run", code=1).stderr
    assert "pass --without edge2" in refusal and "To start without w2, set `groups.fed.min_members`" in refusal
    record = workspace.json("run", "--without", "edge2")
    assert record["without"] == ["edge2"] and record["phases"][0]["workers"]["w1"]["batches"]["done"] == 90

    firewall.lift(), firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")  # it has the group's server
    assert list(workspace.json("run", "--without", "edge1")["phases"][1]["workers"]) == ["w2"]
    assert list(workspace.json("up", "--without", "edge1", "--run")["phases"][1]["workers"]) == ["w2"]
    assert "edge1" in workspace.cli("down", "--only", "edge1", code=1).stderr
    firewall.lift()
    workspace.project().up()
    assert workspace.project().run().ok and workspace.pids()["c1"] == pids["c1"]
    workspace.project().down(purge=True)


@pytest.mark.parametrize(
    ("name", "cause"), [("hub", "mainServer runs on hub"), ("edge1", "c2 would have no router"), ("edge", "no stream")]
)
def test_without_is_refused_where_the_graph_does_not_allow_it(workspace, name, cause):
    with pytest.raises(UsageError, match=cause):
        workspace.with_digits().project().plan(without=[name])


def test_a_run_shows_in_the_live_view_and_is_not_wrecked_unless_forced(workspace):
    spec = star_spec(epochs=50)
    spec["experiment"]["phases"][0]["streams"][0]["source"] = "slow"
    project = workspace.with_digits(spec).project()
    project.up()
    run = BackgroundRun(workspace.project).reach("train", 1)
    for refused in (project.down, project.rollback, lambda: project.down(only=["c2"])):
        with pytest.raises(DeployError, match=r"a run is in progress.*--force"):
            refused()
    with contextlib.closing(project.watch(seconds=0.2)) as watching:

        def look_until(condition):
            return wait_until(lambda: condition(entities := next(watching).entities) and entities)

        waiting = re.compile(r"w2 has waited \d+ s for a batch from slow")
        look_until(lambda entities: any(waiting.fullmatch(each.detail) for each in entities))
        measured = look_until(lambda entities: all(each.cpu is not None for each in entities))
    assert len(measured) == 7 and all(0 <= each.cpu < 2 and each.memory > 5e6 for each in measured)
    with AtTerminal(workspace, "status", "--watch") as terminal:
        terminal.expect("7 of 7 ready").expect(" MB").process.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
    project.down(force=True)
    assert not run.result().ok


def test_an_operator_without_the_keys_can_do_all_but_up(shared, make_workspace):
    other = make_workspace().with_digits(shared.spec)
    assert other.json("run")["ok"] and other.cli("logs").stdout and other.json("status")["ok"]
    assert "`deploy up --take-over` would re-key" in other.cli("plan", code=1).stderr
    assert other.json("down", "--only", "slow")["stopped"] == {"hub": ["slow"]}
    shared.project().up()


def test_no_key_is_shown_stored_or_readable_where_it_should_not_be(shared):
    result, state = shared.project().run(), shared.folder / ".deploy"
    secrets = [re.search(rb"PRIVATE KEY-----\n.{48}(.{16})", path.read_bytes()) for path in state.rglob("*.pem")]
    secrets = [found[1] for found in secrets if found]
    shown = [shared.cli(*words.split()).stdout for words in ("plan --json", "logs", "status --json", "doctor")]
    shown += [repr(shared.project().plan().devices), *(str([x.cmdline(), x.environ()]) for x in shared.processes())]
    shared.project().plan(out=result.folder / "saved"), shared.project().compile(result.folder / "compiled")
    public = "".join(shown).encode() + b"".join(x.read_bytes() for x in result.folder.rglob("*") if x.is_file())
    assert len(secrets) == 8 and not [each for each in (*secrets, b"PRIVATE KEY") if each in public]
    files = [*state.rglob("*.pem"), *shared.slot("hub").parent.glob("*/current/tls/*")]
    assert {path.stat().st_mode & 0o77 for path in files} == {0}
    subprocess.run(["git", "init", "-q"], cwd=shared.folder, check=True)
    assert b".deploy" not in subprocess.check_output(["git", "status", "--short", "-uall"], cwd=shared.folder)


def test_a_certificate_near_its_end_is_pointed_out_and_renewed(workspace, monkeypatch):
    workspace.with_web().spec["playbook"] = "native"
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "DEVICE_LIFE", timedelta(days=9)), patch.setattr(keys, "RENEWAL", timedelta(0))
        workspace.save().project().up()
    assert "the certificates of hub, edge expire" in workspace.cli("status").stderr
    assert workspace.changes()["edge", "r2", "restart"] == "changed: certificate"
    workspace.project().up()
    assert "expire" not in workspace.cli("status").stderr and workspace.changes() == {}


def test_doctor_checks_everything_before_anything_runs_and_gives_each_fix(web, lab, firewall):
    hub, edge, _ = lab.hosts
    checks = web.json("doctor")["checks"]
    expected = ["login", "python", "platform", "home", "disk", "memory", "clock", "ports", "link to r1"]
    assert [each["check"] for each in checks if each["device"] == "edge" and each["result"] == "ok"] == expected
    assert not edge.slot(web.spec["name"], "edge").exists()

    web.spec["devices"]["gone"] = {"ssh": "host2:9"}
    web.spec["routers"]["r2"]["port"] = 2222
    web.save().write("web.yaml", (web.folder / "web.yaml").read_text() + "needs: {python: '3.99'}\n")
    firewall(hub, f"ip saddr {edge.ipv4} reject")
    with lab.second_sshd(edge):
        failed = [each for each in web.project().doctor().findings if each.result == "failed"]
        table = web.cli("doctor", code=1).stdout
    assert [(each.device, each.check) for each in failed] == [
        ("hub", "python"),
        *(("edge", check) for check in ("python", "ports", "link to r1")),
        ("gone", "login"),
    ]
    assert all(each.fix and f"Fix: {each.fix}" in table for each in failed)


def test_doctor_reports_a_bad_spec_and_still_checks_the_devices(workspace):
    workspace.with_web().spec["routers"]["r2"]["devise"] = "edge"
    found = {(each.device, each.check): each for each in workspace.save().project().doctor().findings}
    assert "device" in found["(here)", "spec"].fix and found["edge", "clock"].result == "ok"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ro", ["rollback"]), ("up --wit", ["--without"]), ("up --on d", ["docker"]), ("logs -e r", ["r1", "r2"])],
)
def test_bash_completes_verbs_options_and_names(workspace, typed, offered):
    script = (
        'eval "$(_DEPLOY_COMPLETE=source_bash deploy)"; COMP_WORDS=(deploy $0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); '
        '_deploy_completion deploy; echo "${COMPREPLY[@]}"'
    )
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run(["bash", "-c", script, typed], cwd=workspace.with_web().folder, env=env, capture_output=True)
    assert done.stdout.decode().split() == offered, done.stderr
