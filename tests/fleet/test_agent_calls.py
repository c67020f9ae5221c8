"""Calls to a real agent, in a child process."""

import ast
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import locations
from orchestrator.agent import faults, locks, logs, releases, serve, stored_runs
from orchestrator.compiler.output.files import File
from orchestrator.errors import DeployError
from orchestrator.fleet import connection
from orchestrator.fleet.targets.local import local_pipe

AGENT = locations.PACKAGE / "agent"


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path))
    return local_pipe()


@pytest.fixture
def agent(pipe):
    opened = connection.Connection(pipe, "local", "cluster", "edge")
    opened.open()
    yield opened
    opened.close()


@pytest.fixture
def slot(tmp_path):
    return tmp_path / "local/cluster/edge"


def test_each_reply_has_its_own_bytes_when_threads_share_a_connection(agent, slot):
    contents = {f"file{number}": bytes([number]) * number * 10_000 for number in range(12)}
    (folder := slot / "entities/apiServer/runs/first").mkdir(parents=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)

    def read(name):
        return agent.call(stored_runs.read, run="first", name=name, offset=0, known_hash=None)

    with ThreadPoolExecutor(6) as pool:
        parts = list(pool.map(read, contents))
    assert parts == [{"status": "end", "content": content} for content in contents.values()]


def test_the_agents_failures_arrive_with_their_codes_and_the_connection_goes_on(agent, slot):
    def code_of(function, *arguments):
        with pytest.raises(DeployError) as raised:
            agent.call(function, *arguments)
        return raised.value.code

    assert code_of(faults.strike, "absent", "kill") == "not_ready"
    (slot / "entities/later").mkdir(parents=True)
    (slot / "entities/later/state.json").write_text('{"format": 99}')
    assert code_of(faults.strike, "later", "kill") == "newer_format"
    (slot / "entities/later/log").mkdir()
    assert code_of(logs.read, [], 10, {}) == "device_file_error"
    assert agent.call(serve.ping) is None


def test_a_long_call_on_a_slow_link_outlasts_the_silence_limit_and_the_lease(agent, pipe, monkeypatch):
    assert agent.call(locks.take, holder="test", seconds=0, lease_seconds=2) is None
    send = pipe.sendall

    def send_at_two_megabytes_a_second(content):
        for start in range(0, len(content), 50_000):
            piece = content[start : start + 50_000]
            time.sleep(len(piece) / 2e6)
            send(piece)

    monkeypatch.setattr(pipe, "sendall", send_at_two_megabytes_a_second)
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 2)
    assert agent.call(logs.read, names=["x" * 6_000_000], count=1, cursors={}) == {}


def test_a_file_that_cannot_be_sent_ends_the_connection_so_no_later_call_is_misread(agent, tmp_path):
    (path := tmp_path / "weights").write_bytes(b"0" * 1000)
    file = File.of(path)
    listing = [{"name": "weights", "size": file.size, "sha256": file.sha256, "version": "1", "executable": False}]
    path.unlink()
    with pytest.raises(DeployError) as raised:
        agent.upload([file], lambda size: None, releases.stage, "digest", listing, None, None, [])
    assert raised.value.code == "file_error" and agent.is_lost


def test_the_agent_loads_no_slow_module_and_nothing_outside_the_standard_library():
    names = [path.stem for path in AGENT.glob("*.py") if path.stem != "__init__"]
    program = f"import sys; sys.path.append(sys.argv[1]); __import__('agent', fromlist={names}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", program, locations.PACKAGE], text=True).split()
    assert {f"agent.{name}" for name in names} <= set(loaded)
    packages = {name.partition(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names == {"__main__", "agent"}
    assert not packages & {"typing", "dataclasses", "pathlib", "subprocess", "zipfile", "socket", "hashlib"}


@pytest.mark.parametrize("path", sorted(AGENT.glob("*.py")), ids=lambda path: path.stem)
def test_the_agent_has_the_syntax_of_python_3_8(path):
    assert ast.parse(path.read_text(), feature_version=(3, 8)).body
