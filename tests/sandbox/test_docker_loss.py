"""Containers whose memory runs out, or that hold the only copy of a run."""

import pytest

from orchestrator import RunResult
from testbed.ring import BackgroundRun
from tests.support.containers import containers
from tests.support.experiments import plan_experiment, stream
from tests.support.unattended import GATED_TASK, unfollowed
from tests.support.workspace import WEB_PLAYBOOK, Workspace, unique_name, wait_until

HOG = "import itertools; [b'x' * (1 << 20) for _ in itertools.count()]"
HUNGRY_TASK = f"""
class Hungry:
    def train(self, context):
        exec({HOG!r})
"""
OOM = "ran out of memory, and the kernel killed"


class GateInContainer:
    def __init__(self, engine, workspace):
        self._engine, self._workspace = engine, workspace

    def open(self):
        containers(self._engine, self._workspace)["edge"].exec_run(["touch", "/open"])

    def close(self):
        containers(self._engine, self._workspace)["edge"].exec_run(["rm", "-f", "/open"])


def spec_of(name):
    models = {"mlp": {"type": "classification", "layers": "64,10"}}
    models |= {"gate": {"task": "gate:Gate"}, "hungry": {"task": "hungry:Hungry"}}
    return {
        "name": name,
        "env": {"GATE": "/open"},
        "devices": {"hub": {"memory": "300M"}, "edge": {"memory": "700M"}},
        "sources": {"s1": {"device": "hub"}},
        "clients": {"c": {"device": "edge", "workers": {model: model for model in models}}},
        "models": models,
    }


def plan(workspace, *workers, **settings):
    return plan_experiment(workspace, *({"streams": [stream("s1", each)]} for each in workers), **settings)


@pytest.fixture(scope="module")
def standing(tmp_path_factory, engine):
    workspace = Workspace(tmp_path_factory.mktemp("loss") / "project").with_digits(spec_of(unique_name()))
    workspace.write("gate.py", GATED_TASK), workspace.write("hungry.py", HUNGRY_TASK)
    workspace.gate = GateInContainer(engine, workspace)
    yield workspace
    workspace.project(on="docker").down(purge=True, force=True, forget=True)


@pytest.fixture
def cluster(standing):
    plan(standing.save(spec_of(standing.spec["name"])), "mlp", "gate").project(on="docker").up()
    return standing


def logged(workspace, entity):
    return [line.text for line in workspace.project().logs([entity], lines=1000)]


def exhaust_memory(container, victim):
    """The kernel takes `victim` first, then the process that is using up the memory."""
    script = f'echo 1000 > /proc/{victim}/oom_score_adj; exec python3 -c "{HOG}"'
    assert container.exec_run(["sh", "-ec", script], user="device").exit_code == 137


@pytest.mark.timeout(1800)
def test_a_worker_that_runs_out_of_memory_is_named_everywhere_and_a_later_sigkill_is_not(cluster):
    done = plan(cluster, "mlp", "hungry", retries=1).cli("run", code=1)
    result, cause = cluster.project().runs()[-1], f"{OOM} its worker hungry"
    assert f"warning: c on edge {cause}" in done.stderr and f"c on edge {cause}. Give edge more memory" in result.error
    assert sum(cause in notice for notice in result.record["notices"]) == 2
    assert cause in cluster.entities()["c"].detail and any(cause in line for line in logged(cluster, "c"))

    cluster.gate.close()
    plan(cluster, "mlp", "gate", retries=0).project().up()
    run = BackgroundRun(cluster.project)
    wait_until(lambda: "p1" in run.done)
    cluster.project().chaos("kill", "c")
    assert "memory" not in str([run.result().error, run.result().record["notices"], cluster.entities()["c"].detail])
    assert any("was killed by signal 9" in line for line in logged(cluster, "c"))


@pytest.mark.parametrize("entity", ["apiServer", "mainServer", "router"])
def test_any_entity_that_runs_out_of_memory_is_named_to_whoever_collects_the_run(cluster, engine, entity):
    name = unfollowed(cluster, cluster, finishes=False, on="docker")
    exhaust_memory(containers(engine, cluster)["hub"], cluster.pids()[entity])
    wait_until(lambda: cluster.entities()[entity].state == "ready")
    cluster.gate.open()
    result, cause = cluster.project().run(attach=True), f"{entity} on hub {OOM} it"
    assert result.folder.name == name and [x for x in result.record["notices"] if "memory" in x and cause in x]
    assert result.ok if entity == "router" else cause in result.error
    assert sum("memory" in notice for notice in result.record["notices"]) == 1


def test_a_sigkill_beside_another_entitys_out_of_memory_kill_is_not_called_one(workspace, engine):
    # The router kills its neighbour the moment that the kernel has killed the main server.
    recipes = {
        "main_server": f'if [ -e /tmp/go ]; then rm /tmp/go; exec python3 -c "{HOG}"; fi; exec sleep 600',
        "api_server": "echo $$ > /tmp/neighbour; exec sleep 600",
        "router": "until grep -qs 'out of memory' $DEPLOY_STATE/../mainServer/log; do sleep 0.02; done; "
        "kill -9 $(cat /tmp/neighbour); exec sleep 600",
    }
    entities = {kind: {"command": ["sh", "-c", script], "ready": "running"} for kind, script in recipes.items()}
    workspace.with_web(WEB_PLAYBOOK | {"entities": entities}).spec["devices"]["hub"] = {"memory": "100M"}
    workspace.save().project(on="docker").up()
    containers(engine, workspace)["hub"].exec_run(["touch", "/tmp/go"], user="device")
    workspace.project().chaos("kill", "mainServer")
    wait_until(lambda: workspace.entities()["apiServer"].restarts)
    assert [name for name, each in workspace.entities().items() if "memory" in each.detail] == ["mainServer"]


def test_a_job_whose_child_runs_out_of_memory_says_so(workspace, engine):
    workspace.with_web({"job": {"command": ["sh", "-c", f'python3 -c "{HOG}" || exit 1']}})
    workspace.spec["devices"] = {"hub": {"memory": "100M"}, "edge": {"memory": "100M"}}
    error = workspace.save().json("up", "--on", "docker", "--run", code=1)["error"]
    assert f"exited with status 1 after its device {OOM} a process" in error


@pytest.mark.parametrize("fault", ["none", "stop", "cut", "renamed"])
def test_down_collects_a_run_before_it_removes_the_container(cluster, engine, make_workspace, fault):
    name = unfollowed(cluster, cluster, on="docker")
    if fault in ("stop", "cut"):
        cluster.project().chaos(fault, "hub")
    other = make_workspace().save({"name": cluster.spec["name"], "devices": {"hub": {}, "edge": {}}})
    if fault == "renamed":
        other.save(other.spec | {"devices": {"centre": {}}})
    assert other.json("down", "--on", "docker")["collected"] == [f"runs/{name}"] and not containers(engine, cluster)
    result = RunResult.load(other.folder / "runs" / name)
    assert result.ok and (result.folder / "weights/mlp.safetensors").exists()


def test_a_run_outlasts_a_reboot_and_the_replacement_of_its_container(cluster):
    name = unfollowed(cluster, cluster, on="docker")
    cluster.project().chaos("stop", "hub")
    cluster.spec["devices"]["hub"]["memory"] = "310M"
    assert f"Collecting the run {name}" in cluster.save().cli("up").stderr
    assert RunResult.load(cluster.folder / "runs" / name).ok
