"""Whatever has changed since it was written is made again, and never trained on."""

import os
import shutil
from pathlib import Path

import pytest

from orchestrator.compiler.build import check
from orchestrator.spec.load import load_cluster
from tests.support.events import run_with_warnings
from tests.support.experiments import one_device, plan_experiment, running, stream
from tests.support.workspace import DIGITS, unique_name

MODEL = {"type": "classification", "layers": "64,16,10"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    spec = one_device(unique_name(), {"m": dict(MODEL)})
    spec["sources"]["own"] = {"device": "box", "file": str(DIGITS / "digits.csv")}
    yield from running(tmp_path_factory, spec)


@pytest.fixture(autouse=True)
def without_earlier_pieces(shared):
    shutil.rmtree(shared.slot("box") / "data", ignore_errors=True)


def overwrite(path):
    """As a failing disk would: the size and the time of the last change stay."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size - 400)
        file.write(b"\0\0\x80\x3f" * 100)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def train(workspace, source):
    result, warnings = run_with_warnings(plan_experiment(workspace, {"streams": [stream(source, "m")]}))
    return (result.folder / "weights/m.safetensors").read_bytes(), warnings


@pytest.mark.parametrize("damage", [overwrite, cut_short])
@pytest.mark.parametrize("source", ["s1", "own"])
def test_a_piece_that_changed_on_its_device_is_replaced(shared, source, damage):
    weights, _ = train(shared, source)
    (piece,) = (shared.slot("box") / "data").iterdir()
    damage(piece)
    again, (warning,) = train(shared, source)
    assert again == weights and f"box: the piece of {source} with rows 0 to 1797 had changed" in warning
    written = piece.stat().st_mtime_ns
    assert train(shared, source) == (weights, []) and piece.stat().st_mtime_ns == written


def test_a_piece_without_its_hash_is_not_trusted(shared):
    weights, _ = train(shared, "s1")
    shutil.rmtree(shared.slot("box") / "data_hashes")
    overwrite(*(shared.slot("box") / "data").iterdir())
    assert train(shared, "s1") == (weights, [])


def test_first_weights_that_changed_on_the_main_servers_device_are_replaced(shared, monkeypatch):
    first, _ = train(shared, "s1")
    monkeypatch.setitem(shared.spec["models"]["m"], "weights", shared.write("first.safetensors", first).name)
    weights, _ = train(shared, "s1")
    overwrite(*(path for path in (shared.slot("box") / "data").iterdir() if path.read_bytes() == first))
    again, (warning,) = train(shared, "s1")
    assert again == weights and "first.safetensors had changed" in warning


@pytest.mark.parametrize(
    ("pattern", "damage"), [(".f32", overwrite), (".f32", cut_short), (".summary*.json", cut_short)]
)
@pytest.mark.parametrize("source", ["s1", "own"])
def test_a_converted_copy_that_changed_is_converted_again(shared, source, pattern, damage):
    weights, _ = train(shared, source)
    cache = shared.slot("box") / "cache" if source == "own" else Path(os.environ["DEPLOY_CACHE"])
    shared.spec["experiment"]["phases"][0]["streams"] = [stream("s1", "m")]
    (dataset,) = check(load_cluster(shared.save().path)).feeds.values()  # both sources have the same file
    damage(*(cache / "data").glob(dataset.name + pattern))
    shutil.rmtree(shared.slot("box") / "data")
    again, (warning,) = train(shared, source)
    assert again == weights and "had changed, so it was converted again" in warning
    assert train(shared, source) == (weights, [])


def test_the_file_for_stock_nerlnet_is_written_again_if_it_changed(workspace):
    workspace.with_digits(one_device(unique_name(), {"m": MODEL}, playbook="nerlnet"))
    plan_experiment(workspace, {"streams": [stream("s1", "m")]})
    (first,) = check(load_cluster(workspace.path)).stock_csv.values()
    overwrite(first.source)
    (second,) = check(load_cluster(workspace.path)).stock_csv.values()
    assert second.sha256 == first.sha256
