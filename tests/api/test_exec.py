"""`exec` and `ssh`."""

import os
import signal
import socket
import subprocess

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.fleet import connection
from orchestrator.fleet.inspect import execution
from tests.support.terminal import AtTerminal
from tests.support.workspace import DEPLOY, is_running, wait_until

AWKWARD = ["a b", "$HOME; `id`", 'it\'s "so"', "*", "", "--json", "--", "é😀", "{{ x }}", "back\\slash"]
SHOW_ARGUMENTS = ["python3", "-c", "import sys; print(ascii(sys.argv[1:]))"]
# One child ignores TERM, and one leaves the session and its parent.
SPRAWL = "(trap '' TERM; exec sleep 600) & a=$!; b=$(setsid sleep 600 >/dev/null 2>&1 & echo $!); echo $$ $a $b; wait"
PLAIN = "sleep 600 & echo $$ $!; wait"


def pids_from(process):
    """Those that both devices print first."""
    return [int(word) for _ in range(2) for word in process.stdout.readline().split()[1:]]


def test_each_line_is_labelled_and_each_exit_code_kept(web):
    script = 'echo out; printf "err\\033[2J" >&2; [ $DEPLOY_DEVICE = hub ] || exit 7'
    done = web.cli("exec", "deploy.yaml", "--", "sh", "-c", script, code=1)
    assert sorted(done.stdout.splitlines()) == ["edge: out", "hub: out"]
    assert "edge: err?[2J\n" in done.stderr and "edge: it exited with status 7" in done.stderr

    found = web.project().exec(["sh", "-c", script]).to_json()
    assert (found["ok"], found["code"]) == (False, "command_failed")
    assert [(x["device"], x["exit_code"], x["stdout"], x["stderr"]) for x in found["devices"]] == [
        ("hub", 0, "out\n", "err\x1b[2J"),
        ("edge", 7, "out\n", "err\x1b[2J"),
    ]


def test_arguments_stay_text_and_the_command_runs_as_after_a_login(web):
    done = web.cli("exec", "--only", "r2", "--", *SHOW_ARGUMENTS, *AWKWARD)
    assert done.stdout == f"edge: {AWKWARD!a}\n"
    assert web.cli("ssh", "edge", "--", *SHOW_ARGUMENTS, *AWKWARD).stdout == f"{AWKWARD!a}\n"
    look = ["sh", "-c", "pwd; umask; cat"]
    assert web.project().exec(look, only=["hub"]).devices["hub"].stdout == web.cli("ssh", "hub", "--", *look).stdout


def test_a_silent_device_holds_up_no_other(web, lab):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        web.spec["devices"]["mute"] = {"ssh": f"127.0.0.1:{mute.getsockname()[1]}"}
        with web.save().start("exec", "--", "echo", "here") as process:
            assert sorted(process.stdout.readline() for _ in range(2)) == ["edge: here\n", "hub: here\n"]
            assert process.poll() is None
            mute.close()
            assert process.wait() == 1 and "failed on 1 of 3 devices\n  mute: " in process.stderr.read()
    result = web.project().exec(["true"])
    assert [each.exit_code for each in result.devices.values()] == [0, 0, None]
    assert result.failure().code == "unreachable"


def test_ctrl_c_leaves_nothing_running(web):
    with web.start("exec", "--", "sh", "-c", SPRAWL) as process:
        pids = pids_from(process)
        assert len(pids) == 6 and all(map(is_running, pids))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and not any(map(is_running, pids))


@pytest.mark.parametrize("victim", ["operator", "agents"])
def test_the_command_does_not_outlive_whoever_started_it(web, victim):
    with web.start("exec", "--", "sh", "-c", PLAIN) as process:
        pids = pids_from(process)
        for each in [process] if victim == "operator" else [psutil.Process(pid).parent() for pid in pids[::2]]:
            each.kill()
        wait_until(lambda: not any(map(is_running, pids)))
        assert process.wait() in (1, -signal.SIGKILL)


def test_a_closed_pipe_changes_neither_the_commands_work_nor_its_verdict(workspace, tmp_path):
    command = ["sh", "-c", 'seq 200000; touch "$0"; exit 7', tmp_path / "done"]
    with workspace.with_web().start("exec", "--only", "hub", "--", *command) as process:
        assert process.stdout.readline() == "hub: 1\n"
        process.stdout.close()
        said = process.stderr.read()
        assert process.wait() == 1 and (tmp_path / "done").exists()
        assert said.count("The command goes on") == 1 and "status 7" in said


def test_a_silent_command_is_no_dead_device_and_only_a_timeout_ends_it(workspace, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 3)
    project = workspace.with_web().project()
    result = project.exec(["sh", "-c", "[ $DEPLOY_DEVICE = hub ] && sleep 4 || sleep 600"], timeout=6)
    assert [(each.exit_code, each.error) for each in result.devices.values()] == [
        (0, None),
        (128 + signal.SIGTERM, "it was stopped after 6 s"),
    ]


def test_what_a_finished_command_left_in_the_background_neither_holds_it_up_nor_is_ended(workspace):
    result = workspace.with_web().project().exec(["sh", "-c", "sleep 600 & echo $!"], only=["hub"])
    left = psutil.Process(int(result.devices["hub"].stdout))
    assert result.ok and is_running(left.pid)
    left.kill()


def test_much_output_is_heard_whole_and_only_its_end_is_kept(workspace, monkeypatch):
    monkeypatch.setattr(execution, "KEPT_CHARACTERS", 200_000)
    heard = []
    project = workspace.with_web().project()
    result = project.exec(["seq", "100000"], only=["hub"], on_line=lambda line: heard.append(int(line.text)))
    kept = result.devices["hub"]
    assert heard == list(range(1, 100_001))
    assert kept.truncated and len(kept.stdout) <= 200_000 and kept.stdout.endswith("\n100000\n")


@given(st.text(), st.lists(st.integers(0, 40)))
def test_lines_are_the_same_however_the_output_is_cut(text, cuts):
    heard = []
    transcript = execution.Transcript("hub", "stdout", lambda line: heard.append(line.text))
    rest = text.encode()
    for cut in cuts:
        transcript.add(rest[:cut], is_last=False)
        rest = rest[cut:]
    transcript.add(rest, is_last=True)
    assert transcript.text == text and heard == (text.removesuffix("\n").split("\n") if text else [])


def test_mistakes_are_named(workspace):
    project = workspace.with_web().project()
    assert "Put it after `--`" in workspace.cli("exec", "uptime", code=2).stderr
    missing = project.exec(["df -h"]).devices["hub"]
    assert missing.exit_code == 127 and "cannot run df -h" in missing.error and "sh -c" in missing.error
    with pytest.raises(UsageError, match="list of arguments"):
        project.exec("df -h")
    with pytest.raises(UsageError, match=r"'hob'.*hub"):
        project.ssh_command("hob")
    workspace.spec["devices"]["node"] = {"count": 2}
    with pytest.raises(UsageError, match="node1, node2"):
        workspace.save().project().ssh_command("node")


def test_ssh_gives_a_shell_and_trusts_the_keys_that_deploy_accepted(web, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path / 'a "100%" home'))
    web.write("config", lab.ssh_config(known_hosts=tmp_path / "none", extra="BatchMode yes"))
    web.cli("ssh", "edge", code=255)
    assert web.project(accept_new_host_keys=True).exec(["true"]).ok
    with AtTerminal(web, "ssh", "edge") as terminal:
        terminal.type("tty; echo $SSH_CONNECTION; exit 9").expect(f"{lab.hosts[1].ipv4} 22")
        assert terminal.finish() == 9 and "/dev/pts/" in terminal.shown


def test_each_simulated_device_has_a_folder_of_its_own(workspace):
    workspace.with_web().cli("exec", "--", "sh", "-c", "echo $DEPLOY_DEVICE > name")
    shell = subprocess.run(
        [*DEPLOY, "ssh", "r2"],
        cwd=workspace.folder,
        env=os.environ | {"SHELL": "/bin/sh"},
        input=b"cat name; exit 3",
        capture_output=True,
    )
    assert (shell.returncode, shell.stdout) == (3, b"edge\n")
    fetched = workspace.project().fetch("name", workspace.folder / "out")
    assert {device: file.read_text() for device, [file] in fetched.files.items()} == {"hub": "hub\n", "edge": "edge\n"}
    workspace.project().down(purge=True)
    assert not workspace.slot("hub").exists()
