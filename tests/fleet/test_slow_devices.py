"""A device or a link that is only slow is waited for, and one that is silent or stuck is still found."""

import contextlib
import copy
import itertools
import os
import signal
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.agent import commands, data_cache, environments, locks, serve, status, stored_runs
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Refusal, Slot
from orchestrator.compiler.output.files import File
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet import connection
from orchestrator.fleet.apply import readiness
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.targets.local import local_pipe
from orchestrator.runtime import control
from testbed import narrow_relay
from testbed.waiting import wait_until
from tests.support.workspace import WEB_PLAYBOOK

SILENCE = 3  # seconds, in place of both the operator's limit and the device's lease


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path))
    monkeypatch.setattr(connection, "SILENCE_SECONDS", SILENCE)
    monkeypatch.setattr(connection, "LEASE_SECONDS", SILENCE)
    with contextlib.ExitStack() as stack:

        def open_one():
            pipe = local_pipe()
            opened = stack.enter_context(contextlib.closing(connection.Connection(pipe, "local", "cluster", "edge")))
            opened.open()
            opened.call(serve.ping)
            return opened, pipe

        yield open_one


@pytest.fixture
def slot(tmp_path):
    (folder := tmp_path / "local/cluster/edge").mkdir(parents=True)
    return folder


@pytest.fixture
def lock_file(tmp_path):
    return tmp_path / "locks/local+cluster+edge"


def lock(agent):
    assert agent.call(locks.take, holder="the first", seconds=0, lease_seconds=SILENCE) is None


def blocked_file(slot, pipe):
    """The next file that the agent receives as data is a named pipe, whose opening blocks like a disk that is busy."""
    (slot / "data").mkdir()
    os.mkfifo(path := slot / f"data/piece.{pipe._process.pid}.part")
    return path


def put(agent, content):
    file = File.of(content)
    return agent.upload([file], lambda size: None, data_cache.put_data, name="piece", digest=file.sha256)


@pytest.mark.parametrize("size", [10, 5_000_000], ids=["while waiting", "while sending"])
def test_one_system_call_may_outlast_the_silence_limit(connect, slot, size):
    agent, pipe = connect()
    lock(agent)
    path = blocked_file(slot, pipe)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(put, agent, bytes(size))
        time.sleep(SILENCE + 1.5)  # The pause is the fault.
        assert not call.done()
        assert path.read_bytes() == bytes(size)
        call.result()


def test_work_that_is_stuck_is_found_although_the_device_answers(connect, slot, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 1)
    agent, pipe = connect()
    path = blocked_file(slot, pipe)
    with pytest.raises(DeployError, match=r"no progress for 1 s in the step data_cache\.put_data.*disk"):
        put(agent, bytes(5_000_000))
    path.read_bytes()


def test_a_device_that_freezes_in_a_long_call_is_found(connect, slot):
    agent, pipe = connect()
    blocked_file(slot, pipe)
    threading.Timer(1, pipe._process.send_signal, [signal.SIGSTOP]).start()
    try:
        with pytest.raises(DeployError, match=f"no answer for {SILENCE} s"):
            put(agent, b"rows")
    finally:
        pipe._process.kill()


def test_the_next_command_waits_while_an_agent_that_lost_its_operator_is_in_a_system_call(connect, slot, lock_file):
    class Unblocking(Events):
        def step(self, text):
            steps.append(text)
            path.read_bytes()

    (first, pipe), (second, _), steps = connect(), connect(), []
    lock(first)
    path = blocked_file(slot, pipe)
    threading.Timer(1, first.close).start()
    with pytest.raises(DeployError):
        put(first, b"rows")
    wait_until(lambda: not lock_file.read_text())
    claim = Claim("up", 0, Unblocking())
    claim.take_in_order({"edge": second})
    assert steps == ["Waiting for edge to clear up after the last command"] and lock_file.read_text() == claim.holder


def test_the_lock_ends_when_the_operator_goes_silent_in_a_long_call(connect, slot, lock_file, monkeypatch):
    agent, _ = connect()
    (slot / "current").mkdir()
    lock(agent)
    monkeypatch.setattr(agent, "_send_keepalive", lambda: None)
    with pytest.raises(DeployError, match="the connection closed"):
        agent.call(commands.run_step, {"command": ["sleep", "100"], "env": {}, "environments": []}, 100, again=True)
    assert not lock_file.exists()


def stored_file(slot, size):
    (folder := slot / "entities/apiServer/runs/first").mkdir(parents=True)
    (folder / "weights").write_bytes(content := os.urandom(size))
    return content


def test_a_reply_may_take_longer_than_the_lease_to_arrive(connect, slot, lock_file, monkeypatch):
    """The agent has long since written it, into buffers such as SSH's."""
    content = stored_file(slot, 100_000)
    agent, pipe = connect()
    lock(agent)
    receive = pipe.recv

    def receive_slowly(size):
        time.sleep(0.25)
        return receive(5_000)

    monkeypatch.setattr(pipe, "recv", receive_slowly)
    assert agent.call(stored_runs.read, "first", "weights", 0, None)["content"] == content
    assert agent.call(serve.ping) is None and lock_file.read_text() == "the first"


def test_the_lock_ends_when_the_operator_is_cut_off_from_a_large_reply(connect, slot, lock_file, monkeypatch):
    stored_file(slot, 3_000_000)
    agent, pipe = connect()
    lock(agent)
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 1000)
    monkeypatch.setattr(agent, "_send_keepalive", lambda: None)
    monkeypatch.setattr(pipe, "recv", lambda size: wait_until(lambda: not lock_file.exists()) and b"")
    with pytest.raises(DeployError, match="the connection closed"):
        agent.call(stored_runs.read, "first", "weights", 0, None)


@pytest.fixture
def local_request(tmp_path):
    """For calling the agent's functions in this process."""
    slot = Slot("local", "cluster", "edge")
    slot.home = str(tmp_path)
    return lambda: Request(slot, is_heard=False)


def test_unpacking_one_large_file_is_progress_throughout(local_request, tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "large.whl", "w") as archive:
        archive.writestr("large.so", bytes(5_000_000))
    request, library, sizes = local_request(), tmp_path / "large.so", [0]
    request.tick = lambda: library.exists() and sizes.append(library.stat().st_size)
    environments._unpack(request, str(wheel), str(tmp_path))
    steps = [after - before for before, after in itertools.pairwise([*sizes, 5_000_000])]
    assert max(steps) <= 1 << 20 and library.stat().st_size == 5_000_000


def test_a_device_waits_for_an_install_on_its_shared_disk_while_that_makes_progress(local_request, monkeypatch):
    """The installer works whenever the other pauses, so a busy machine cannot make it look stuck."""
    monkeypatch.setattr(environments, "STALL_SECONDS", 0.2)
    monkeypatch.setattr("orchestrator.agent.request.BEAT_SECONDS", 0)
    installer, waiter = local_request(), local_request()
    steps_left = list(range(8))

    def pause(_):
        time.sleep(0.05)
        if steps_left:
            steps_left.pop()
            installer.tick()

    waiter.pause = pause
    assert environments.claim(installer, "packages")
    with environments._claims.pop("packages") as installer.awaited_lock:
        with pytest.raises(Refusal, match="another deploy command has held"):
            environments.claim(waiter, "packages")
        assert not steps_left


def test_a_push_outlasts_the_silence_limit_while_the_window_of_ssh_drains(web, lab, monkeypatch):
    """The whole file fits into the window, so the operator has sent it long before the device has it."""
    monkeypatch.setattr(connection, "SILENCE_SECONDS", SILENCE)
    edge = lab.hosts[1]
    web.write("bundle.bin", content := os.urandom(1_500_000))
    relay = f'Host {edge.alias}\n  ProxyCommand "{sys.executable}" "{narrow_relay.__file__}" 2e6 %h'
    web.write("config", lab.ssh_config(extra=relay))
    web.project().up()
    assert (edge.slot(web.spec["name"], "edge") / "current/bundle.bin").read_bytes() == content


def with_prelude(workspace, code):
    """Its web servers run `code` before they listen."""
    playbook = copy.deepcopy(WEB_PLAYBOOK)
    program = f"import runpy, time\n{code}\nrunpy.run_module('http.server', run_name='__main__')"
    playbook["entities"]["default"]["command"][1:3] = ["-c", program]
    workspace.with_web(playbook).spec |= {"devices": {"hub": {}}, "routers": {"r1": {"device": "hub"}}}
    return workspace.save().project()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a process is loading")
def test_the_timeout_of_up_does_not_count_the_time_that_entities_take_to_load(workspace):
    with_prelude(workspace, "end = time.monotonic() + 4\nwhile time.monotonic() < end: pass").up(timeout=2)
    assert {entity.state for entity in workspace.entities().values()} == {"ready"}


@pytest.mark.parametrize("code", ["while True: time.sleep(0.1)", "while True: pass"], ids=["idle", "looping"])
def test_an_entity_that_never_listens_is_still_given_up(workspace, monkeypatch, code):
    if code.endswith("pass"):
        monkeypatch.setattr(readiness, "LOADING_SECONDS", 2)
    with pytest.raises(DeployError, match="not every entity is ready after 1 s"):
        with_prelude(workspace, code).up(timeout=1)


def test_an_entity_that_waits_for_its_disk_is_waited_for(tmp_path, monkeypatch):
    def start():
        time.sleep(2.5)  # The pause is the fault.
        return [1, 2]

    monkeypatch.setattr(control, "BEAT_SECONDS", 0.1)
    monkeypatch.chdir(tmp_path)
    control.serve_control({"start": start, "health": start}, lengthy=["start"])
    assert status.ask(str(tmp_path), {"operation": "start"}, seconds=1.5) == [1, 2]
    with pytest.raises(TimeoutError):
        status.ask(str(tmp_path), {"operation": "health"}, seconds=0.5)
