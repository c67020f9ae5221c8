"""What a device keeps of the data of earlier runs."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.agent.data_cache import hash_data, keep_data
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Slot

SIZE = 100_000


class Device:
    def __init__(self, home):
        slot = Slot("local", "cluster", "device")
        slot.home = slot.root = str(home)
        self.request, self.home = Request(slot, is_heard=False), home

    def add_piece(self, name, used):
        self._write(f"data/{name}", used)
        hash_data(self.request, [name])
        os.utime(self.home / "data_hashes" / name, (used, used))

    def add_conversion(self, name, used):
        self._write(f"cache/data/{name}.f32", used)
        self._write(f"cache/data/{name}.summary2.json", used, size=10)

    def held(self):
        paths = [*self.home.glob("data/*"), *self.home.glob("cache/data/*")]
        return {path.name.partition(".")[0] for path in paths}

    def _write(self, name, used, size=SIZE):
        path = Path(self.home, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
        os.utime(path, (used, used))


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    device.add_piece("oldest", used=1)
    device.add_conversion("older", used=2)
    device.add_piece("newer", used=3)
    device.add_conversion("newest", used=4)
    return device


def test_the_least_recently_used_goes_first(device):
    assert keep_data(device.request, ["next"], [], 5 * SIZE) == {"missing": ["next"], "changed": []}
    assert device.held() == {"oldest", "older", "newer", "newest"}
    keep_data(device.request, ["next"], [], int(2.5 * SIZE))
    assert device.held() == {"newer", "newest"} and os.listdir(device.home / "data_hashes") == ["newer"]


def test_what_a_run_needs_stays_whatever_the_bound_and_then_counts_as_recent(device):
    assert keep_data(device.request, ["oldest"], ["older"], 5 * SIZE)["missing"] == []
    keep_data(device.request, [], [], int(2.5 * SIZE))
    assert device.held() == {"oldest", "older"}
    keep_data(device.request, ["oldest"], ["older"], 0)
    assert device.held() == {"oldest", "older"}


def test_a_small_disk_keeps_less(device, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_bavail=8 * SIZE, f_frsize=1))
    keep_data(device.request, [], [], 5 * SIZE)
    assert device.held() == {"newest"}
