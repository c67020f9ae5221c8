"""The cache keeps within its bound, and never loses what a command is using."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.cache import CONVERTED_DATA, DRAFT_SECONDS, WHEELS
from orchestrator.compiler.build import check
from orchestrator.compiler.release.platforms import Platform
from orchestrator.compiler.release.release import Environment
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.reading import VALUES, Reading
from orchestrator.errors import DeployError, UsageError
from orchestrator.events import Events
from orchestrator.fleet.packages.wheels import Wheels
from orchestrator.spec.load import load_cluster
from tests.support.experiments import experiment, one_device, plan_experiment, running, stream, table
from tests.support.tables import matrix_of
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import unique_name

MB = 1_000_000
OPEN = """
import sys
from pathlib import Path
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.reading import VALUES, Reading
"""


@pytest.fixture
def bound(tmp_path, monkeypatch):
    """Gives the test a cache of its own. Call it with a bound in megabytes."""
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    return lambda megabytes: monkeypatch.setenv("DEPLOY_CACHE_GB", str(megabytes / 1000))


def write_version(folder, version):
    """A file whose conversion takes one megabyte, and whose cells are all `version`."""
    path = folder / f"{version}.npy"
    if not path.exists():
        np.save(path, np.full((MB // 8, 2), version, "f4"))
    return path


def open_version(folder, version):
    return open_dataset(write_version(folder, version), Reading(VALUES))


def cached_versions(folder=None):
    matrices = (folder or CONVERTED_DATA.path).glob("*.f32")
    return sorted(int(np.fromfile(path, "<f4", 1)[0]) for path in matrices)


def test_edits_of_one_file_stay_within_the_bound(tmp_path, bound):
    bound(3.5)
    for version in range(10):
        write_version(tmp_path, version).replace(tmp_path / "data.npy")
        open_dataset(tmp_path / "data.npy", Reading(VALUES))
        assert sum(path.stat().st_size for path in CONVERTED_DATA.path.rglob("*")) < 3.5 * MB
    assert cached_versions() == [7, 8, 9]
    assert len({path.name.partition(".")[0] for path in CONVERTED_DATA.path.glob("*.*json*")}) == 3


def test_the_least_recently_used_goes_first_and_is_converted_again_without_a_warning(tmp_path, bound):
    bound(2.5)
    for version in (1, 2, 1, 3):
        open_version(tmp_path, version)
    assert cached_versions() == [1, 3]
    again = open_version(tmp_path, 2)
    assert (matrix_of(again) == 2).all() and again.notes == ()


def test_a_file_stays_while_this_process_has_any_copy_of_its_dataset(tmp_path, bound):
    bound(0)
    renamed = replace(open_version(tmp_path, 1), label_names=("price",))
    open_version(tmp_path, 2)
    assert (matrix_of(renamed) == 1).all()
    del renamed
    open_version(tmp_path, 3)
    assert cached_versions() == [3]


def test_a_file_stays_while_another_command_runs_and_no_longer(tmp_path, bound):
    bound(0)
    script = OPEN + "dataset = open_dataset(Path(sys.argv[1]), Reading(VALUES)); print(flush=True); input()"
    command = [sys.executable, "-c", script, write_version(tmp_path, 1)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"\n"
        open_version(tmp_path, 2)
        assert cached_versions() == [1, 2]
        other.kill()
    open_version(tmp_path, 3)
    assert cached_versions() == [3]


def test_commands_that_prune_at_once_never_take_each_others_files(tmp_path, bound):
    bound(0)
    paths = [write_version(tmp_path, version) for version in range(3)]
    script = f"""{OPEN}
import numpy as np
for path in map(Path, sys.argv[1:] * 30):
    dataset = open_dataset(path, Reading(VALUES))
    assert (np.fromfile(dataset.matrix, "<f4") == int(path.stem)).all() and not dataset.notes, dataset
"""

    def run(order):
        return subprocess.run([sys.executable, "-c", script, *order], capture_output=True, text=True, timeout=200)

    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(run, [paths, paths[::-1], paths[1:]]))
    assert [(each.returncode, each.stderr) for each in ended] == [(0, "")] * 3


def test_old_drafts_and_older_releases_entries_go_but_others_files_stay(tmp_path, bound):
    bound(0)
    folder = CONVERTED_DATA.path
    (folder / "tmpabcd1234").mkdir(parents=True)
    old = ["tmpabcd1234/matrix", "tmpold_0001", ".0123456789abcdef.csv.0a1b2c3d", "0123456789abcdef.f32", "notes.txt"]
    for name in [*old, "tmpnew_0001"]:
        (folder / name).write_bytes(bytes(4))
    long_ago = time.time() - DRAFT_SECONDS - 60
    for name in [*old, "tmpabcd1234"]:
        os.utime(folder / name, (long_ago, long_ago))
    open_version(tmp_path, 1)
    assert [name for name in [*old, "tmpnew_0001"] if (folder / name).exists()] == ["notes.txt", "tmpnew_0001"]


@pytest.mark.parametrize("setting", ["10GB", "-1", "nan"])
def test_a_bound_that_is_no_number_of_gigabytes_is_refused(tmp_path, bound, monkeypatch, setting):
    monkeypatch.setenv("DEPLOY_CACHE_GB", setting)
    with pytest.raises(UsageError, match=f"DEPLOY_CACHE_GB is '{setting}'. Set it to a number"):
        open_version(tmp_path, 1)


def test_the_file_for_stock_nerlnet_stays_while_its_command_needs_it(workspace, tmp_path, bound):
    bound(0)
    model = {"type": "classification", "layers": "64,16,10"}
    workspace.with_digits(one_device(unique_name(), {"m": model}, playbook="nerlnet"))
    plan_experiment(workspace, {"streams": [stream("s1", "m")]})
    checked = check(load_cluster(workspace.path))
    (file,) = checked.stock_csv.values()
    open_version(tmp_path, 1)
    assert file.source.stat().st_size == file.size


def test_wheels_are_pruned_only_after_a_fetch_and_never_those_in_use(tmp_path, bound, monkeypatch):
    facts = {"python": [3, 11, 2], "system": "linux", "machine": "x86_64", "kernel": "6", "bits": 64, "glibc": [2, 36]}

    def fetch(pin):
        return Wheels({}, Events()).fetch(Environment("x", Platform.from_facts(facts), (pin,), (), None))

    def cached():
        return sorted(path.name.partition("-")[0] for path in WHEELS.path.glob("*.whl"))

    bound(0)
    WHEELS.path.mkdir(parents=True)
    make_wheel(WHEELS.path, "used")
    make_wheel(WHEELS.path, "idle")
    make_wheel(tmp_path / "links", "fetched")
    use_only(monkeypatch, tmp_path / "links")
    (in_use,) = fetch("used==1.0")
    assert cached() == ["idle", "used"]
    fetch("fetched==1.0")
    assert cached() == ["fetched", "used"] and in_use.file.source.exists()


def test_a_devices_log_of_its_readings_is_rotated(tmp_path, bound):
    log = tmp_path / "cache/own.log"
    log.parent.mkdir()
    log.write_bytes(bytes(2 * MB))
    question = {"source": "own", "file": str(tmp_path / "absent.csv"), "reading": {}, "topic": "headers", "details": {}}
    command = [sys.executable, "-m", "orchestrator.datasets"]
    subprocess.run(command, input=json.dumps(question), text=True, capture_output=True, check=True, timeout=200)
    assert "absent.csv" in log.read_text() and log.stat().st_size < 1000
    assert log.with_name("own.log.1").stat().st_size == 2 * MB


@pytest.fixture
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    spec = one_device(unique_name(), {"m": {"type": "nn", "layers": [2, 1], "loss": "mse"}})
    spec["sources"] |= {name: {"device": "box", "file": str(folder / f"{name}.csv")} for name in ("a", "b")}
    spec["env"] = {"DEPLOY_CACHE_GB": "0"}
    yield from running(tmp_path_factory, spec)


def test_a_device_keeps_only_what_its_sources_use_now(device):
    def edit(source, version):
        with open(device.spec["sources"][source]["file"], "w") as file:
            file.write(table(np.full((40, 2), version), np.arange(40) / 7))

    def train():
        phase = {"streams": [stream("a", "m"), stream("b", "m")]}
        return experiment(device, phase, data={"path": None}).record["phases"][0]["samples"]

    edit("b", 100)
    for version in (1, 2, 3):
        edit("a", version)
        assert train() == 80
        assert cached_versions(device.slot("box") / "cache/data") == [version, 100]
    device.spec["env"]["DEPLOY_CACHE_GB"] = "lots"
    device.save().project().up()
    with pytest.raises(DeployError, match="DEPLOY_CACHE_GB is 'lots'"):
        train()
