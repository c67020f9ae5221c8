"""`env: {NAME: {from_env: VARIABLE}}`."""

import json
import os
import secrets
import stat
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent import lifecycle
from orchestrator.agent.masking import Mask
from orchestrator.errors import DeployError, SpecError
from orchestrator.protocol.env_values import stand_ins
from tests.support.containers import containers
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.workspace import unique_name, wait_until

ENV = {"env": {"TOKEN": {"from_env": "MY_TOKEN"}, "PLAIN": "written out"}}
TELLTALES = {
    "entities": {
        "default": {
            "command": [
                *("sh", "-c", 'echo "using $TOKEN"; case $TOKEN in bad*) exit 1;; esac; exec "$@"', "sh"),
                *("{{ python }}", "-m", "http.server", "{{ entity.port }}", "--bind", "{{ entity.bind }}"),
            ]
        }
    },
    "when_ready": {"command": ["sh", "-c", 'echo "sent $TOKEN"; case $TOKEN in late*) exit 1;; esac']},
}
TELLING_TASK = """
import os

class Login:
    def train(self, context):
        print("sending", os.environ["TOKEN"])
        raise PermissionError(f"401 for {os.environ['TOKEN']!r}")
"""


@pytest.fixture
def token(monkeypatch):
    """Sets the variable to a new value, or with None removes it. All the values have `token.mark` in them."""

    def put(word):
        if word is None:
            return monkeypatch.delenv("MY_TOKEN")
        monkeypatch.setenv("MY_TOKEN", f"{word}-{put.mark} $x \"é'")
        return os.environ["MY_TOKEN"]

    put.mark = secrets.token_hex(8)
    return put


def holders(mark, *folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if mark.encode() in path.read_bytes()]


def command_lines():
    return " ".join(word for each in psutil.process_iter(["cmdline"]) for word in each.info["cmdline"] or ())


def values(workspace):
    return {psutil.Process(pid).environ()["TOKEN"] for pid in workspace.pids().values()}


def test_it_reaches_the_processes_and_nothing_that_anyone_else_can_read(web, lab, token):
    web.write("web.yaml", TELLTALES)
    slots = [lab.hosts[0].slot(web.spec["name"], "hub"), lab.hosts[1].slot(web.spec["name"], "edge")]
    project = web.save(web.spec | ENV).project()
    first = token("first")
    said = [web.cli("plan", "--json", "--out", "plan.json"), web.cli("up", "--json", "--plan", "plan.json")]
    assert values(web) == {first} and token.mark not in command_lines() and web.changes() == {}

    second = token("second")
    assert set(web.changes().values()) == {"changed: the secret TOKEN"}
    shown = [repr(project.up().devices)]
    assert values(web) == {second}
    for word, output in (("bad", "using $TOKEN"), ("late", "sent $TOKEN")):
        token(word)
        with pytest.raises(DeployError) as failure:
            project.up()
        shown.append(str(failure.value))
        assert output in shown[-1] and values(web) == {second}

    token(None)
    assert "deploy.yaml:" in web.cli("up", code=2).stderr and project.status().ready
    project.rollback()
    assert values(web) == {first}
    for process in web.processes():  # as a reboot does
        process.kill()
    wait_until(lambda: {each.state for each in web.entities().values()} == {"dead"})
    with project._select().fleet() as fleet:
        for connection in fleet.connections.values():
            connection.call(lifecycle.revive)
    wait_until(lambda: project.status().ready)
    assert values(web) == {first}
    project.compile(web.folder / "build")
    kept = holders(token.mark, *slots)
    assert {path.name for path in kept} == {"unit.json", "history.json", "step.json"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in kept} == {0o600}

    project.down()
    shown += [line.text for line in project.logs()]
    assert "using $TOKEN" in shown
    assert token.mark not in "".join([*shown, *(done.stdout + done.stderr for done in said)])
    assert holders(token.mark, web.folder, os.environ["DEPLOY_HOME"], *slots) == []


def test_what_is_saved_is_the_same_for_every_value_so_no_hash_gives_one_away(workspace, token):
    project = workspace.with_web().save(workspace.spec | ENV).project()
    token("first")
    project.up()

    def saved(word):
        token(word)
        plan = project.plan(out=workspace.folder / "plan.json")
        files = [workspace.folder / "plan.json", *project.compile(workspace.folder / "build")]
        return plan.to_json(), [file.read_bytes() for file in files]

    assert saved("second") == saved("third") != saved("first")


def test_a_run_needs_no_variable_and_its_errors_do_not_tell_the_value(workspace, token):
    workspace.with_digits(one_device(unique_name(), {"m": {"task": "mine:Login"}}, **ENV)).write(
        "mine.py", TELLING_TASK
    )
    plan_experiment(workspace, {"streams": [stream("s1", "m")]})
    project = workspace.project()
    token("first")
    project.up()
    token("second")
    with pytest.raises(DeployError, match="has changed: the secret TOKEN"):
        project.run()

    token(None)
    result = project.run()
    assert "401 for '$TOKEN'" in result.error and "from_env: MY_TOKEN" in (result.folder / "spec.yaml").read_text()
    workspace.cli("report")
    assert "sending $TOKEN" in [line.text for line in project.logs(lines=500)]
    project.down()
    assert holders(token.mark, workspace.folder, workspace.slot("box")) == []


def test_a_job_gets_the_value_of_its_run_and_whoever_collects_its_output_needs_none(workspace, token):
    script = 'echo "$TOKEN"; echo "$TOKEN" | cut -c-6'
    project = workspace.with_web({"job": {"command": ["sh", "-c", script]}}).save(workspace.spec | ENV).project()
    token("first")
    project.up()
    token("second")
    project.start()
    wait_until(lambda: {each.state for each in workspace.entities().values()} == {"finished"})
    token(None)
    with pytest.raises(SpecError, match="MY_TOKEN is not set"):
        project.run()
    [folder] = project.down().collected
    assert [line[25:] for line in (folder / "logs/hub.log").read_text().splitlines()[1:3]] == ["$TOKEN", "second"]
    assert holders(token.mark, workspace.folder, workspace.slot("hub").parent) == []


def test_on_docker_the_engine_never_has_it_and_exec_ssh_and_fetch_work(workspace, engine, token):
    project = workspace.with_web().save(workspace.spec | ENV).project(on="docker")
    value = token("first")
    project.up()
    token(None)
    environ = f"tr '\\0' '\\n' < /proc/{workspace.pids()['r2']}/environ | grep ^TOKEN="
    assert workspace.cli("ssh", "edge", "--", "sh", "-c", environ).stdout == f"TOKEN={value}\n"
    told = [json.dumps(each.attrs) + each.logs().decode() for each in containers(engine, workspace).values()]
    assert len(told) == 2 and token.mark not in "".join(told) + command_lines()
    assert holders(token.mark, workspace.folder, Path(os.environ["DEPLOY_HOME"], "docker")) == []

    assert project.exec(["sh", "-c", "hostname > name"]).ok
    fetched = project.fetch("name", workspace.folder / "out")
    assert {device: file.read_text() for device, [file] in fetched.files.items()} == {"hub": "hub\n", "edge": "edge\n"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"from_env": "$MY_TOKEN"}, "without \\$"),
        ({"from_env": None}, "not a variable's name"),
        ({"form_env": "MY_TOKEN"}, "from_env: VARIABLE"),
        (["MY_TOKEN"], "from_env: VARIABLE"),
        ({"from_env": "EMPTY_TOKEN"}, "EMPTY_TOKEN is not set on this machine, or is empty"),
    ],
)
def test_a_mistake_is_named_once_with_its_place(workspace, monkeypatch, value, cause):
    monkeypatch.setenv("EMPTY_TOKEN", "")
    with pytest.raises(SpecError, match=cause) as failure:
        workspace.with_web().save(workspace.spec | {"env": {"TOKEN": value}}).project().plan()
    assert [problem.key for problem in failure.value.problems] == ["env.TOKEN"]


def test_one_that_is_too_short_to_hide_gets_a_warning(workspace, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    assert "TOKEN has under 8 characters" in workspace.with_web().save(workspace.spec | ENV).cli("compile").stderr


@given(
    st.lists(st.sampled_from(["\n", "x", "pass", "password/é", "db://password/é@host", "password%2F%C3%A9"])),
    st.lists(st.integers(0, 30)),
)
def test_output_is_masked_the_same_however_it_is_cut(words, cuts):
    mask = Mask(stand_ins({"WORD": "password/é", "URL": "db://password/é@host"}))
    names = {"password/é": "$WORD", quote("password/é", safe=""): "$WORD", "db://password/é@host": "$URL"}
    rest, masked = "".join(words).encode(), b""
    for cut in [*cuts, len(rest)]:
        masked += mask.feed(rest[:cut])
        rest = rest[cut:]
    assert (masked + mask.flush()).decode() == "".join(names.get(word, word) for word in words)
