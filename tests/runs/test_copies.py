"""Files that grow or are withdrawn, from the API server's disk through the agent's reads to the operator's copy."""

import pytest

from orchestrator.agent import stored_runs
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Slot
from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.filenames import history_file
from orchestrator.results.folder import RunFolder
from orchestrator.runs.run_copy import RunCopy
from orchestrator.runs.run_store import RunStore
from orchestrator.runtime.api.event_log import EventLog
from orchestrator.runtime.api.run_files import RunFiles

HISTORY = history_file("train", "fed")


class Device:
    """It stands in for the connection, and runs the agent's functions in this process."""

    def __init__(self, slot):
        self.slot = slot
        self.bytes_sent = 0
        self.files = RunFiles("run", 1)
        self.log = EventLog(self.files)
        self.files.publish()

    def call_as(self, device, function, **arguments):
        reply = function(Request(self.slot, is_heard=False), **arguments)
        self.bytes_sent += len(reply["content"])
        return reply

    def store(self, name, content):
        self.files.store(name, content)
        self.log.add(events.FileStored(name))

    def append(self, name, content):
        self.files.append(name, content, is_durable=True)
        self.log.add(events.FileAppended(name))

    def withdraw(self, folder):
        self.log.add(events.FilesWithdrawn(folder))
        self.files.withdraw(folder)

    def heard(self, since=0):
        return [LoggedEvent.from_json(entry) for entry in self.log.since(since, 0)["entries"]]


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.agent.slot._HOME", str(tmp_path / "home"))
    slot = Slot("local", "cluster", "box")
    home = tmp_path / slot.entity(stored_runs.API_SERVER)
    (home / "staged/run").mkdir(parents=True)
    monkeypatch.chdir(home)
    device = Device(slot)
    yield device
    device.files.close()


@pytest.fixture
def follower(device, tmp_path):
    """Makes another follower. All of them fill in one folder."""
    return lambda: RunCopy(RunStore(None, device, "box"), "run", RunFolder(tmp_path / "copy"))


def parts(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("predictions/test/*/*")}


def test_each_byte_of_a_growing_file_is_fetched_once(device, follower, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_runs, "READ_BYTES", 4)
    followers, lines = [follower(), follower()], [b'{"round": %d}\n' % number for number in range(20)]
    for number, line in enumerate(lines):
        device.append(HISTORY, line)
        for each in followers[: 1 + number % 2]:
            each.update(device.heard(number))
    assert (tmp_path / "copy" / HISTORY).read_bytes() == b"".join(lines)
    assert device.bytes_sent == len(b"".join(lines))


def test_followers_that_fetched_the_same_end_add_it_once(tmp_path):
    folder = RunFolder(tmp_path)
    for offset, content in ((0, b"one\n"), (0, b"one\ntwo\n"), (4, b"two\n")):
        folder.extend(HISTORY, offset, content)
    assert (tmp_path / HISTORY).read_bytes() == b"one\ntwo\n"


def test_withdrawn_files_leave_both_sides_and_a_late_follower_spares_the_newer_ones(device, follower, tmp_path):
    prompt, late = follower(), follower()
    device.store("predictions/test/w1/0.safetensors", b"old")
    device.store("predictions/test/w2/0.safetensors", b"old")
    device.store("predictions/test2/w1/0.safetensors", b"other")
    prompt.update(device.heard())
    device.withdraw("predictions/test")
    device.store("predictions/test/w1/0.safetensors", b"new")
    prompt.update(device.heard(3))
    late.update(device.heard()[:4])
    late.require_whole()
    RunFolder(tmp_path / "copy").store("predictions/test/w2/0.safetensors", [b"still on its way"], as_of=3)
    assert parts(tmp_path / "copy") == parts(tmp_path / device.slot.entity("apiServer") / "runs/run") == {"w1": b"new"}
    assert (tmp_path / "copy/predictions/test2/w1/0.safetensors").read_bytes() == b"other"
