"""`with Project(...)` takes down what it brought up, and nothing else."""

import contextlib
import shutil

import pytest

from orchestrator.errors import DeployError
from orchestrator.events import Events
from testbed.ring import BackgroundRun
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.unattended import GATED_TASK, Gate
from tests.support.workspace import WEB_PLAYBOOK, is_running, unique_name, wait_until


class Warnings(Events):
    def __init__(self):
        self.heard = []

    def warning(self, text):
        self.heard.append(text)


def running(workspace):
    return {name: pid for name, pid in workspace.pids().items() if pid}


@pytest.fixture
def gated(workspace):
    workspace.gate = Gate(workspace.folder / "open")
    spec = one_device(unique_name(), {"gate": {"task": "gate:Gate"}}, env=workspace.gate.env)
    workspace.with_digits(spec).write("gate.py", GATED_TASK)
    return plan_experiment(workspace, {"streams": [stream("s1", "gate", rows=[0, 32])]})


def at_the_gate(make_project):
    run = BackgroundRun(make_project)
    wait_until(lambda: run.done or run.outcome.done())
    return run


def test_a_cluster_that_was_up_stays_up_with_its_run(gated):
    gated.cli("up")
    run, before = at_the_gate(gated.project), running(gated)
    shutil.rmtree(gated.folder / ".deploy" / gated.spec["name"] / "up")
    with gated.project():
        pass
    gated.gate.open()
    assert running(gated) == before and run.result().ok


def test_a_run_that_another_terminal_starts_meanwhile_is_not_ended(gated):
    with gated.project(events=(warnings := Warnings())):
        run = at_the_gate(gated.project)
    gated.gate.open()
    assert run.result().ok and "is left up, since a run that this block did not start" in warnings.heard[-1]


def test_the_blocks_own_run_is_stopped_and_collected(gated):
    with contextlib.ExitStack() as block:
        run = at_the_gate(lambda events: block.enter_context(gated.project(events=events)))
    assert "stopped on request" in run.result().error and running(gated) == {}


def test_what_the_folder_remembers_does_not_count(workspace, make_workspace):
    workspace.with_web().cli("up")
    make_workspace().with_web().save(workspace.spec).cli("down")
    with workspace.project() as project:
        workspace.write("bundle.bin", "second")
        project.up()
        pids = running(workspace)
    assert len(pids) == 4 and not any(map(is_running, pids.values()))


def test_of_a_cluster_that_was_partly_up_only_the_rest_is_stopped(workspace):
    workspace.with_web().cli("up")
    workspace.cli("down", "--only", "r2")
    before = running(workspace)
    with workspace.project():
        assert len(running(workspace)) == 4
    assert running(workspace) == before


def test_a_cluster_that_was_brought_up_afresh_meanwhile_stays_up(workspace):
    with workspace.with_web().project():
        workspace.cli("down"), workspace.cli("up")
    assert len(running(workspace)) == 4


def test_an_inner_block_leaves_the_outer_ones_cluster(workspace):
    with workspace.with_web().project() as project:
        with project:
            pass
        assert len(running(workspace)) == 4
    assert running(workspace) == {}


def test_a_failed_up_leaves_what_ran_before(workspace):
    workspace.with_web().cli("up")
    shutil.rmtree(workspace.folder / ".deploy" / workspace.spec["name"] / "up")
    workspace.write("web.yaml", {"entities": WEB_PLAYBOOK["entities"] | {"api_server": {"command": ["false"]}}})
    with pytest.raises(DeployError, match="apiServer is not ready"), workspace.project():
        pytest.fail("the block must not run")
    assert len(running(workspace)) == 4
