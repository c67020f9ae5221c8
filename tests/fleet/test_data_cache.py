"""What a device keeps of the data of earlier runs."""

import os
from types import SimpleNamespace

import pytest

from orchestrator.agent.data_cache import hash_data, keep_data
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Slot

SIZE = 100_000


@pytest.fixture
def device(tmp_path):
    """It has four pieces, which were last used in the order d, c, b, a."""
    slot = Slot("local", "cluster", "device")
    slot.home = slot.root = str(tmp_path)
    request = Request(slot, is_heard=False)
    (tmp_path / "data").mkdir()
    for used, name in enumerate("dcba"):
        (tmp_path / "data" / name).write_bytes(bytes(SIZE))
        hash_data(request, [name])
        os.utime(tmp_path / "data_hashes" / name, (used, used))
    return request


def held(device):
    pieces, hashes = (sorted(os.listdir(device.slot.path(folder))) for folder in ("data", "data_hashes"))
    assert pieces == hashes
    return "".join(pieces)


def test_the_least_recently_used_goes_first(device):
    assert keep_data(device, ["next"], 4 * SIZE) == {"missing": ["next"], "changed": []}
    assert held(device) == "abcd"
    keep_data(device, ["next"], 2 * SIZE)
    assert held(device) == "ab"


def test_what_a_run_needs_stays_whatever_the_bound_and_then_counts_as_recent(device):
    assert keep_data(device, ["d"], 4 * SIZE)["missing"] == []
    keep_data(device, [], 2 * SIZE)
    assert held(device) == "ad"
    keep_data(device, ["a"], 0)
    assert held(device) == "a"


def test_a_small_disk_keeps_less(device, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_bavail=8 * SIZE, f_frsize=1))
    keep_data(device, [], 4 * SIZE)
    assert held(device) == "a"
