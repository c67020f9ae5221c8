"""A client and the processes of its workers."""

import contextlib
import os
import shutil
import socket
import struct

import psutil
import pytest

from orchestrator.protocol.filenames import CODE_FOLDER, document_file
from orchestrator.runtime.control import ask, worker_socket
from testbed.ring import BackgroundRun
from testbed.waiting import wait_until
from tests.support.experiments import experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import is_running, unique_name

MIB = 1 << 20
TASKS = """
import ctypes, gc, os, subprocess, threading, time

class Steered:
    '''It does what the files in a folder tell it to, until there is one called "go".'''

    def train(self, context):
        folder = os.environ["ORDERS"]
        def has(order):
            return os.path.exists(os.path.join(folder, order))
        def tell(name, text=""):
            with open(os.path.join(folder, name), "w") as file:
                file.write(text)
        if has("spawn"):
            tell("spawned", str(subprocess.Popen(["sleep", "600"]).pid))
        tell("began")
        if has("hold"):
            ctypes.PyDLL(None).sleep(int(open(os.path.join(folder, "hold")).read()))
        while not has("go"):
            time.sleep(0.02)
        for batch in context.reader:
            context.advance()

class Deafening:
    def train(self, context):
        for batch in context.reader:
            context.advance()
        [connection] = [each for each in gc.get_objects() if type(each).__name__ == "RouterConnection"]
        def deafen():
            while not os.path.exists(os.path.join(os.environ["ORDERS"], "deafen")):
                time.sleep(0.02)
            connection._subscriber.undeclare()  # its link stays up
        threading.Thread(target=deafen).start()
"""
MODELS = {
    "small": {"type": "classification", "layers": "64,10"},
    "large": {"type": "classification", "layers": "64,2500,2500,10"},  # 26 MB
    "steered": {"task": "tasks:Steered"},
    "deaf": {"task": "tasks:Deafening"},
}


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    orders = tmp_path_factory.mktemp("orders")
    spec = one_device(unique_name(), MODELS, env={"ORDERS": str(orders)})
    for workspace in running(tmp_path_factory, spec, {"tasks.py": TASKS}):
        workspace.orders = orders
        yield workspace


@pytest.fixture
def cluster(standing):
    standing.spec["clients"]["c"]["workers"] = {model: model for model in MODELS}
    standing.spec.pop("experiment", None)
    for order in standing.orders.iterdir():
        order.unlink()
    standing.save().project().up()
    yield standing
    (standing.orders / "go").touch()


@contextlib.contextmanager
def socket_path(cluster, name):
    folder = os.open(cluster.slot("box") / "entities/c", os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


def health(cluster):
    with socket_path(cluster, "control.sock") as path:
        return ask(path, "health", 30)


def is_ready(cluster):
    return cluster.entities()["c"].state == "ready"


def pid_of(cluster, worker):
    with socket_path(cluster, worker_socket(worker)) as path, socket.socket(socket.AF_UNIX) as control:
        control.connect(path)
        return struct.unpack("3i", control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def worker_pids(cluster):
    return {worker: pid_of(cluster, worker) for worker in cluster.spec["clients"]["c"]["workers"]}


def logged(cluster, text):
    return [line.text for line in cluster.project().logs(["c"], lines=1000) if text in line.text]


def steered_run(cluster, **settings):
    plan_experiment(cluster, {"streams": [stream("s1", "steered")]}, **settings)
    run = BackgroundRun(cluster.project)
    wait_until(lambda: (cluster.orders / "began").exists() or run.outcome.done())
    assert not run.outcome.done(), run.result().error
    return run


@contextlib.contextmanager
def later_release(cluster, files):
    """As `up` makes one: links to the current release's files, but for those that have changed."""
    current = cluster.slot("box") / "current"
    first = current.resolve()
    later = first.with_name(f"later-{os.urandom(3).hex()}")
    shutil.copytree(first, later, copy_function=os.link)
    for name, content in files.items():
        (later / name).unlink(missing_ok=True)
        (later / name).write_bytes(content)

    def switch(release):
        current.with_name("next").symlink_to(f"releases/{release.name}")
        current.with_name("next").replace(current)

    switch(later)
    try:
        yield
    finally:
        switch(first)


def test_a_workers_death_disturbs_no_other_and_ends_what_it_started(cluster):
    before, client = worker_pids(cluster), cluster.entities()["c"]
    (cluster.orders / "spawn").touch()
    run = steered_run(cluster)
    psutil.Process(before["small"]).kill()
    wait_until(lambda: cluster.entities()["c"].restarts == client.restarts + 1 and is_ready(cluster))
    (cluster.orders / "go").touch()
    assert run.result().ok and run.result().record["phases"][0]["attempts"] == 1
    after = worker_pids(cluster)
    assert [worker for worker in before if before[worker] != after[worker]] == ["small"]
    assert cluster.pids()["c"] == client.pid and logged(cluster, "its worker small was killed by signal 9")

    spawned = int((cluster.orders / "spawned").read_text())
    assert is_running(spawned)
    psutil.Process(before["steered"]).kill()
    wait_until(lambda: not is_running(spawned))


def test_a_worker_that_keeps_dying_is_named_and_a_run_waits_for_it(cluster):
    for _ in range(3):
        wait_until(lambda: is_ready(cluster))
        psutil.Process(pid_of(cluster, "small")).kill()
        wait_until(lambda: health(cluster)["restarting"])
    client = cluster.entities()["c"]
    assert client.state == "restarting" and client.detail.startswith("its worker small was killed by signal 9")
    assert cluster.project().plan().changes == []
    delays = [float(line.split()[-2]) for line in logged(cluster, "restarting it in")[-3:]]
    assert delays == [delays[0], 2 * delays[0], 4 * delays[0]]
    result = experiment(cluster, {"streams": [stream("s1", "small")]})
    assert result.ok and result.record["notices"] == []


def test_no_worker_outlives_its_client(cluster):
    workers = worker_pids(cluster)
    psutil.Process(workers["small"]).suspend()
    psutil.Process(cluster.pids()["c"]).kill()
    wait_until(lambda: not any(map(is_running, workers.values())) and is_ready(cluster))


def test_the_workers_follow_the_current_release(cluster):
    before, client = worker_pids(cluster), cluster.entities()["c"]
    with later_release(cluster, {"unrelated": b""}):
        assert not health(cluster)["waiting"] and worker_pids(cluster) == before

    workers = cluster.spec["clients"]["c"]["workers"]
    workers["added"] = workers.pop("small")
    document = document_file("dc", cluster.spec["name"])
    with later_release(cluster, {document: b"{"}):
        assert "cannot find its workers" in health(cluster)["waiting"] and is_running(before["small"])
    with later_release(cluster, {document: cluster.save().project().plan().files[document]}):
        assert health(cluster)["waiting"] or not is_running(before["small"])
        wait_until(lambda: logged(cluster, "small has stopped") and "is starting" not in str(health(cluster)))
        after = worker_pids(cluster)
        assert not is_running(before["small"]) and after["large"] == before["large"] and is_running(after["added"])
    wait_until(lambda: not is_running(after["added"]) and is_ready(cluster))
    assert (cluster.pids()["c"], cluster.entities()["c"].restarts) == (client.pid, client.restarts)


def test_a_worker_is_replaced_only_after_its_phase(cluster):
    before = worker_pids(cluster)
    run = steered_run(cluster)
    with later_release(cluster, {f"{CODE_FOLDER}/tasks.py": TASKS.encode() + b"# edited\n"}):
        wait_until(lambda: health(cluster)["waiting"].startswith("its worker steered takes its new settings"))
        assert not is_running(before["small"]) and is_running(before["steered"])
        (cluster.orders / "go").touch()
        assert run.result().ok and run.result().record["phases"][0]["attempts"] == 1
        wait_until(lambda: is_ready(cluster))
        assert not is_running(before["steered"])


def test_a_workers_memory_is_flat_over_runs_and_phases(cluster):
    worker = psutil.Process(pid_of(cluster, "large"))
    fresh = worker.memory_info().rss
    phase = {"streams": [stream("s1", "large")]}
    peaks = []
    for phases in (1, 1, 1, 4):
        result = experiment(cluster, *[phase] * phases, batch_size=1000)
        assert result.ok
        peaks.append(result.entities["c"].peak_memory)
        # It keeps its last weights, and the parts of PyTorch that it has loaded.
        wait_until(lambda: worker.memory_info().rss < fresh + 100 * MIB, 30)
    assert peaks[-1] < peaks[1] + 120 * MIB, "each phase that is not freed holds 100 MB"


def test_a_worker_whose_link_carries_nothing_is_not_ready_and_connects_again(cluster):
    phase = {"streams": [stream("s1", "deaf")]}
    assert experiment(cluster, phase).ok
    pid = pid_of(cluster, "deaf")
    (cluster.orders / "deafen").touch()
    wait_until(lambda: "forwards nothing for it" in cluster.entities()["c"].detail)
    (cluster.orders / "deafen").unlink()
    result = experiment(cluster, phase)
    assert result.ok and result.record["notices"] == [] and pid_of(cluster, "deaf") == pid
    assert logged(cluster, "deaf has a link to its router but gets no echo")


def test_a_call_that_holds_the_interpreter_lock_for_15_s_is_no_death(cluster):
    before, restarts = worker_pids(cluster), cluster.entities()["c"].restarts
    (cluster.orders / "hold").write_text("15")
    (cluster.orders / "go").touch()
    run = steered_run(cluster, patience=5)
    looks = []
    wait_until(lambda: looks.append(cluster.entities()["c"]) or run.outcome.done())
    assert run.result().ok and run.result().record["notices"] == []
    assert {(look.state, look.restarts) for look in looks} == {("ready", restarts)}
    assert any("steered has been in one call for 1" in look.detail for look in looks)
    client = psutil.Process(cluster.pids()["c"])
    wait_until(lambda: {child.pid for child in client.children()} == set(before.values()))


def test_nobody_speaks_for_a_worker_that_is_frozen_in_a_long_call(cluster):
    (cluster.orders / "hold").write_text("600")
    run = steered_run(cluster, patience=4)
    wait_until(lambda: "in one call for 2" in cluster.entities()["c"].detail)
    worker = psutil.Process(pid_of(cluster, "steered"))
    worker.suspend()
    try:
        assert "no answer from steered" in run.result().error
        client = cluster.entities()["c"]
        assert (client.state, client.detail) == ("unresponsive", "its worker steered does not answer")
    finally:
        worker.kill()


def test_a_call_that_outlasts_its_phase_is_not_ready_and_is_ended(cluster):
    (cluster.orders / "hold").write_text("600")
    run = steered_run(cluster, stall_timeout=4)
    assert "nothing moved" in run.result().error
    wait_until(lambda: cluster.entities()["c"].state == "waiting")
    assert experiment(cluster, {"streams": [stream("s1", "small")]}).ok
    wait_until(lambda: logged(cluster, "its worker steered was still in one call 10 s after its phase ended"))


def test_a_frozen_worker_in_no_phase_holds_nothing_up_and_is_replaced_at_its_thaw(cluster):
    frozen, restarts = psutil.Process(pid_of(cluster, "large")), cluster.entities()["c"].restarts
    frozen.suspend()
    try:
        plan_experiment(cluster, {"streams": [stream("s1", "small")]})
        result = cluster.project().run(set={"models.large.layers": "64,5,10", "models.small.layers": "64,6,10"})
        assert result.ok and "absent" not in result.record and is_running(frozen.pid)
    finally:
        frozen.resume()
    wait_until(lambda: not is_running(frozen.pid) and is_ready(cluster))
    assert cluster.entities()["c"].restarts == restarts
