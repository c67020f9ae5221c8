"""plan, up, status, logs and down on this machine, with a user's own playbook."""

import copy
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import yaml

from orchestrator.agent import logs, processes
from orchestrator.errors import DeployError, SpecError
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import WEB_PLAYBOOK, fetch, is_running, wait_until


def web_with(kind, **recipe):
    playbook = copy.deepcopy(WEB_PLAYBOOK)
    playbook["entities"].setdefault(kind, {}).update(recipe)
    return playbook


def snapshot(*folders):
    return {path: path.lstat().st_mtime_ns for folder in folders for path in folder.rglob("*")}


def test_the_life_of_a_cluster_through_the_cli(workspace, private_folders):
    workspace.with_web()
    before = snapshot(workspace.folder, private_folders)
    planned = workspace.json("plan", "--check", code=3)["changes"]
    assert snapshot(workspace.folder, private_folders) == before, "plan must change nothing"
    assert [(each["device"], each["entity"], each["action"]) for each in planned if each["device"] == "edge"] == [
        ("edge", None, "push"),
        ("edge", "r2", "start"),
    ]

    assert workspace.cli("up").stderr.startswith(f"Target: {workspace.spec['name']} on local")
    status = workspace.json("status")["entities"]
    assert [(each["name"], each["kind"], each["state"], each["restarts"]) for each in status] == [
        ("mainServer", "main_server", "ready", 0),
        ("apiServer", "api_server", "ready", 0),
        ("r1", "router", "ready", 0),
        ("r2", "router", "ready", 0),
    ]
    assert "connectionsMap" in fetch(workspace.entities()["r2"], f"conn_{workspace.spec['name']}.json")
    assert "GET /conn_" in workspace.cli("logs", "-e", "r2").stdout
    assert "did you mean 'r2'" in workspace.cli("logs", "-e", "R2", code=2).stderr

    running, pids = workspace.processes(), workspace.pids()
    assert "No changes" in workspace.cli("up").stdout and workspace.pids() == pids
    workspace.cli("plan", "--check")

    assert "Stopped 4 entities on 2 devices" in workspace.cli("down").stdout
    assert len(running) == 8 and not any(is_running(each.pid) for each in running)
    assert {each["state"] for each in workspace.json("status")["entities"]} == {"stopped"}


def test_only_what_changed_is_sent_and_restarted(workspace):
    workspace.with_web().project().up()
    pids, bundle = workspace.pids(), (workspace.slot("edge") / "current/bundle.bin").stat()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        workspace.spec["routers"]["r2"]["port"] = spare.getsockname()[1]
    plan = workspace.save().project().up()

    assert [(each.entity, each.action, each.reason) for each in plan.changes if each.entity] == [
        ("r2", "restart", "changed: port, command")
    ]
    assert plan.devices["edge"].send == [f"dc_{workspace.spec['name']}.json"]
    assert (workspace.slot("edge") / "current/bundle.bin").stat().st_ino == bundle.st_ino
    assert {name for name, pid in workspace.pids().items() if pid != pids[name]} == {"r2"}

    for content in ("second", "third", "fourth"):
        workspace.write("bundle.bin", content)
        assert workspace.changes()["edge", "r2", "restart"] == "changed: file bundle.bin"
        workspace.project().up()
        assert fetch(workspace.entities()["r2"], "bundle.bin") == content
    assert len(list((workspace.slot("edge") / "releases").iterdir())) == 2


def test_a_file_edited_on_a_device_is_sent_again(workspace):
    workspace.with_web().project().up()
    (workspace.slot("edge") / "current/bundle.bin").write_text("edited")
    assert workspace.changes()["edge", None, "push"] == "bundle.bin was edited or removed on the device"
    assert workspace.project().up().devices["edge"].send == ["bundle.bin"]
    assert fetch(workspace.entities()["r2"], "bundle.bin") == "first"


def test_what_leaves_the_spec_is_stopped(workspace):
    workspace.with_web().spec["routers"]["r3"] = {"device": "hub", "links": ["r1"]}
    workspace.save().project().up()
    pids = workspace.pids()
    shutil.rmtree(workspace.folder / ".deploy" / workspace.spec["name"] / "up")  # the devices alone must tell
    workspace.spec["devices"] = {"hub": {}, "renamed": {}}
    workspace.spec["routers"] = {"r1": {"device": "hub"}, "r2": {"device": "renamed", "links": ["r1"]}}
    changes = {
        (each.device, each.entity, each.action) for each in workspace.save().project().up().changes if each.entity
    }
    assert changes == {("hub", "r3", "stop"), ("edge", "r2", "stop"), ("renamed", "r2", "start")}
    assert {name for name, pid in pids.items() if not is_running(pid)} == {"r2", "r3"}


def test_a_crashed_entity_restarts_with_back_off(workspace):
    workspace.with_web().project().up()
    for restarts in (1, 2):
        os.kill(workspace.pids()["r2"], signal.SIGKILL)
        wait_until(lambda: (each := workspace.entities()["r2"]).restarts == restarts and each.state == "ready")  # noqa: B023
    notes = [line.text for line in workspace.project().logs(["r2"]) if "killed by signal 9" in line.text]
    assert [note.partition("; ")[2] for note in notes] == ["restarting in 0.5 s", "restarting in 1 s"]


def test_a_failed_start_is_named_with_its_last_log_lines(workspace):
    workspace.with_web(web_with("api_server", command=["sh", "-c", "echo out of cheese >&2; exit 3"]))
    error = workspace.cli("up", code=1).stderr
    assert "hub: apiServer is not ready: it exited with status 3" in error and "out of cheese" in error


def test_an_entity_that_never_listens_fails_at_the_deadline(workspace):
    workspace.with_web(web_with("api_server", command=["sleep", "600"]))
    with pytest.raises(DeployError, match=r"(?s)after 1 s.*apiServer is not ready: nothing answers on 127.0.0.1"):
        workspace.project().up(timeout=1)


def test_a_taken_port_names_its_holder_before_anything_changes(workspace):
    port = workspace.with_web().entities()["r2"].port
    with socket.create_server(("127.0.0.1", port)):
        error = workspace.cli("up", code=1).stderr
    assert f"r2 cannot listen on 127.0.0.1:{port}: it is taken by pid {os.getpid()}" in error
    assert not workspace.slot("hub").exists()


def test_a_port_that_a_crashed_entitys_child_still_holds_is_not_a_strangers(workspace):
    stubborn = ["sh", "-c", 'trap "" TERM; "$@" & wait', "sh", *WEB_PLAYBOOK["entities"]["default"]["command"]]
    workspace.with_web(web_with("api_server", command=stubborn)).project().up()
    workspace.write("web.yaml", yaml.safe_dump(WEB_PLAYBOOK))
    os.kill(workspace.pids()["apiServer"], signal.SIGKILL)
    wait_until(lambda: workspace.entities()["apiServer"].state == "restarting")
    workspace.project().up()
    assert workspace.entities()["apiServer"].state == "ready"


def test_local_ports_come_from_the_range_that_is_asked_for(workspace, monkeypatch):
    monkeypatch.setenv("DEPLOY_LOCAL_PORTS", "9001-9004")
    assert {each.port for each in workspace.with_web().entities().values()} == {9001, 9002, 9003, 9004}
    for text, message in (("9001-9003", "9001 to 9003 can hold"), ("9-1", "Set it to a range"), ("x", "is 'x'")):
        monkeypatch.setenv("DEPLOY_LOCAL_PORTS", text)
        with pytest.raises(DeployError, match=message):
            workspace.project().plan()
    monkeypatch.undo()


FAMILY = """
sleep 600 &
(env -i "$0" -c 'import os, time; os.setsid(); print("daemon", os.getpid(), flush=True); time.sleep(600)' &)
trap '' TERM
while :; do sleep 1; done
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can follow a daemon that clears its environment")
def test_down_from_another_checkout_stops_children_and_daemons_and_nothing_else(make_workspace):
    first, second, other = make_workspace(), make_workspace(), make_workspace().with_web()
    first.with_web(web_with("api_server", command=["sh", "-c", FAMILY, "{{ python }}"], ready="running")).project().up()
    other.project().up()
    [daemon] = [int(line.text.split()[1]) for line in first.project().logs() if line.text.startswith("daemon")]
    ours, theirs = [daemon, *(each.pid for each in first.processes())], other.pids()

    # Only the name and the devices are needed: the playbook is missing here, and the routers are wrong.
    second.save(first.spec | {"routers": {"r1": {"devise": "nowhere"}}}).cli("down")
    assert not any(map(is_running, ours))
    assert other.pids() == theirs


def test_an_entity_whose_supervisor_was_killed_is_replaced_not_doubled(workspace):
    workspace.with_web().project().up()
    orphan = workspace.pids()["r2"]
    psutil.Process(orphan).parent().kill()
    wait_until(lambda: workspace.entities()["r2"].state == "dead")
    assert workspace.changes() == {("edge", "r2", "restart"): "its supervisor is gone"}
    workspace.project().up()
    assert not is_running(orphan) and workspace.entities()["r2"].state == "ready"


def test_a_cluster_with_other_keys_is_replaced_only_on_request(make_workspace):
    first, second = make_workspace().with_web(), make_workspace().with_web()
    first.project().up()
    assert "--take-over" in second.save(first.spec).cli("up", code=1).stderr
    renamed = yaml.safe_load(second.path.read_text().replace("hub", "box").replace("edge", "pi"))
    assert "--take-over" in second.save(renamed).cli("up", code=1).stderr
    second.cli("up", "--take-over")
    with pytest.raises(DeployError, match="other keys"):
        first.project().up()


def test_two_ups_at_once_take_turns(workspace):
    ups = [workspace.with_web().start("up", "--wait", "50"), workspace.start("up", "--wait", "50")]
    outputs = sorted(each.communicate(timeout=60)[0] for each in ups)
    assert outputs == ["No changes. Ready: 4 entities on 2 devices.\n", "Ready: 4 entities on 2 devices.\n"]


def test_down_says_what_it_did_not_do(workspace):
    workspace.with_web().project().up()
    spec = workspace.spec
    done = workspace.save(spec | {"name": "another"}).cli("down", "--purge")
    workspace.save(spec)
    assert f"{spec['name']} is still up" in done.stderr and "no files to remove" in done.stdout


def test_purge_also_removes_the_files_of_devices_that_left(workspace):
    workspace.with_web().project().up()
    del workspace.spec["devices"]["edge"], workspace.spec["routers"]["r2"]
    workspace.save().project().up()
    assert workspace.project().down(purge=True).purged and not workspace.slot("edge").parent.exists()


def test_devices_on_one_machine_cannot_share_a_playbooks_port(workspace):
    workspace.with_web({"per_device": {"command": ["sleep", "600"], "port": 29511}})
    with pytest.raises(DeployError, match=r"would share 127\.0\.0\.1:29511"):
        workspace.project().up()


def test_up_with_run_checks_the_experiment_before_it_starts_anything(workspace):
    assert "no experiment" in workspace.with_web().cli("up", "--run", code=2).stderr
    assert not workspace.slot("hub").exists()


def test_logs_follow_and_stay_within_their_cap(workspace):
    flood = "import time\nfor n in range(60_000): print(n, 'x' * 100)\ntime.sleep(600)"
    workspace.with_web(web_with("api_server", command=["{{ python }}", "-c", flood], ready="running")).project().up()
    wait_until(lambda: next(workspace.project().logs(["apiServer"], lines=1)).text.startswith("59999"))
    sizes = [path.stat().st_size for path in (workspace.slot("hub") / "entities/apiServer").glob("log*")]
    assert len(sizes) == 2 and max(sizes) <= logs.FILE_BYTES

    with workspace.start("logs", "-f", "-n", "1") as follower:
        try:
            assert follower.stdout.readline()
            fetch(workspace.entities()["r2"], "bundle.bin")
            assert any("edge/r2" in line and "GET /bundle.bin" in line for line in follower.stdout)
        finally:
            follower.send_signal(signal.SIGINT)
        assert follower.wait(10) == 0


def test_following_a_log_misses_nothing_when_it_rotates(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 200)
    writer, seen, cursor = logs.LogWriter(str(tmp_path)), [], None
    for number in range(0, 60, 3):
        for line in range(number, number + 3):
            writer.write(b"%d\n" % line)
        tail = logs.tail(str(tmp_path), 10, cursor)
        lines, cursor = tail["lines"], tail["cursor"]
        seen += [int(line.split()[1]) for line in lines]
    assert seen == list(range(60))


def test_a_users_text_reaches_the_command_as_it_is(workspace):
    text = "a b; $(touch x) `id` '\" é ${#x} {% if %}"
    command = ["{{ python }}", "-c", "import os, sys, time; print(sys.argv[1], os.environ['X']); time.sleep(600)", text]
    workspace.with_web(web_with("api_server", command=command, env={"X": "{{ entity.name }} " + text}, ready="running"))
    workspace.project().up()
    assert f"{text} apiServer {text}" in [line.text for line in workspace.project().logs()]


def test_one_process_for_each_device_and_a_step_once_all_are_ready(workspace):
    marker = workspace.folder / "steps"
    step = {"command": ["sh", "-c", 'echo "$1" >> "$0"', str(marker), "{{ device.name }}"]}
    workspace.with_web({"per_device": {"command": ["sleep", "600"], "ready": "running"}, "when_ready": step})
    workspace.project().up()
    workspace.project().up()
    assert [(each.name, each.kind) for each in workspace.entities().values()] == [("hub", "device"), ("edge", "device")]
    assert marker.read_text() == "hub\n"


@pytest.mark.parametrize(
    ("playbook", "message"),
    [
        (
            web_with("default", command=["x", "{{ entity.prot }}"]),
            r"web.yaml:\d+: entities.default.command\[1\].*entity.port",
        ),
        (web_with("router", files=["absent"]), r"entities.router.files\[0\]: there is no file 'absent'"),
        (web_with("router", requirements=["numpy"]), "not a pinned requirement"),
        ({"entities": {"router": {"command": ["x"]}}}, "no command for: api_server, main_server"),
        ({"entities": {"ruoter": {"command": ["x"]}}}, "did you mean 'router'"),
    ],
)
def test_mistakes_in_a_playbook_name_its_line(workspace, playbook, message):
    with pytest.raises(SpecError, match=f"(?s){message}"):
        workspace.with_web(playbook).project().plan()


def test_requirements_are_installed_once_checked_and_purged_with_their_last_user(make_workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    make_wheel(tmp_path / "links", "greeting", code="WORD = 'hello'")
    use_only(monkeypatch, tmp_path / "links")
    playbook = WEB_PLAYBOOK | {"requirements": ["greeting==1.0"]}
    first, second, environments = make_workspace(), make_workspace(), tmp_path / "home/environments"

    first.with_web(playbook | {"check": ["{{ python }}", "-c", "import greeting; exit(greeting.WORD)"]})
    with pytest.raises(DeployError, match=r"(?s)check exited with status 1.*hello"):
        first.project().up()
    assert not list(environments.glob("*/greeting.py"))

    shutil.rmtree(tmp_path / "links")  # from here on, the cache must do
    first.write("web.yaml", playbook)
    first.project().up()
    assert not any(device.install for device in second.with_web(playbook).project().up().devices.values())
    first.project().down(purge=True)
    assert not first.slot("hub").parent.exists() and len(list(environments.glob("*/greeting.py"))) == 1
    second.project().down(purge=True)
    assert not first.slot("hub").exists() and not list(environments.glob("*/greeting.py"))


@pytest.mark.parametrize("has_proc", [processes.HAS_PROC, False])
def test_processes_are_found_and_ended_with_and_without_proc(monkeypatch, has_proc):
    monkeypatch.setattr(processes, "HAS_PROC", has_proc)
    token = os.urandom(16).hex()
    with subprocess.Popen(["sleep", "60"]) as bystander:
        marked = subprocess.Popen(["sleep", "60"], env=os.environ | {processes.TOKEN: token})
        recycled = bystander.pid, "another start time"
        assert processes.is_alive(processes.identify(bystander.pid)) and not processes.is_alive(recycled)
        assert processes.end([recycled], [token], lambda seconds: None) == set()
        assert (marked.wait(5), bystander.poll()) == (-signal.SIGTERM, None)
        bystander.kill()


def test_a_parent_is_told_to_stop_before_its_children(monkeypatch):
    told, send = [], processes.send
    monkeypatch.setattr(processes, "send", lambda identity, *signals: (told.append(identity), send(identity, *signals)))
    with subprocess.Popen(["sh", "-c", "sleep 60 & " * 20 + "echo; wait"], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        root = processes.identify(parent.pid)
        assert processes.end([root], [], lambda seconds: None) == set()
    assert told[0] == root and len(told) == 21
