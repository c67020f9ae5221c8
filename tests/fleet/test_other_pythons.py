"""Training under conda's Pythons, from the oldest that is promised to the newest, and on emulated processors."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest

from orchestrator.compiler.release.platforms import Platform
from orchestrator.errors import DeployError
from testbed import pythons
from testbed.materials import fetch_pytorch
from testbed.pythons import conda, emulated
from tests.conftest import unavailable
from tests.support.pythons import facts_of, programs, write_script
from tests.support.workspace import DIGITS, ROOT, digits_spec, is_running


@pytest.fixture(autouse=True)
def other_pythons():
    unavailable(pythons.why_unavailable())


@pytest.fixture
def atom(tmp_path, monkeypatch):
    """The tests' own Python, on an emulated processor without AVX2."""
    if platform.machine() != "x86_64":
        pytest.skip("only x86 has AVX2 to lack")
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # It would tell NumPy of the real processor.
    # With -0, Python takes the script for its own executable, so the processes that it starts are emulated too.
    return write_script(
        tmp_path / "python", "qemu-x86_64-static", "-cpu", "Snowridge", "-0", tmp_path / "python", sys.executable
    )


def for_workers(python):
    """`python` if pip's own settings lead to PyTorch's CPU build for it, else the one that runs the tests."""
    try:
        fetch_pytorch(Platform.from_facts(facts_of(python)), indexes={})
    except DeployError:
        return sys.executable
    return str(python)


def accuracy(result):
    assert result.ok, result.record["error"]
    return result.record["phases"][-1]["accuracy"]


def with_own_file(spec, device):
    """The source reads the digits on its device, with the packages that were sent there."""
    spec["sources"]["s1"] |= {"device": device, "file": str(DIGITS / "digits.csv")}
    del spec["experiment"]["data"]["path"]
    return spec


@pytest.mark.timeout(900)  # It installs deploy afresh.
@pytest.mark.parametrize("version", [pythons.OLDEST_FOR_OPERATOR, pythons.NEWEST])
def test_make_demo_under_conda(version, tmp_path):
    checkout = shutil.copytree(ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.rmtree(checkout / "examples/digits/runs", ignore_errors=True)
    spec = digits_spec()
    if (workers := for_workers(conda(version))) == sys.executable:
        spec["devices"]["edge"]["python"] = workers
    (checkout / "examples/digits/digits.yaml").write_text(json.dumps(spec))
    done = subprocess.run(["make", "demo", f"PYTHON={conda(version)}"], cwd=checkout, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (checkout / ".venv/bin/python").resolve() == conda(version).resolve()
    [record] = checkout.glob("examples/digits/runs/2*/record.json")
    assert json.loads(record.read_text())["phases"][-1]["accuracy"] > 0.9
    shutil.rmtree(checkout)


@pytest.mark.parametrize("version", [pythons.OLDEST_FOR_RUNTIME, pythons.NEWEST])
def test_devices_train_under_conda(workspace, version):
    spec = digits_spec(epochs=5)
    if version == pythons.NEWEST:
        with_own_file(spec, "hub")
    spec["devices"]["hub"]["python"] = str(conda(version))
    spec["devices"]["edge"]["python"] = for_workers(conda(version))
    project = workspace.with_digits(spec).project()
    project.up()
    running = programs(workspace)
    assert {running[name] for name in ("mainServer", "apiServer", "r1", "s1")} == {str(conda(version).resolve())}
    assert accuracy(project.run()) > 0.85


@pytest.mark.parametrize(("hub", "relay"), [("armhf", "arm64"), ("arm64", "armhf")])
def test_arm_devices_host_all_but_the_workers(workspace, hub, relay):
    spec = digits_spec(epochs=5)
    spec["devices"] |= {"hub": {"python": str(emulated(hub))}, "relay": {"python": str(emulated(relay))}}
    spec["routers"]["r2"]["device"] = "relay"
    project = workspace.with_digits(spec).project()
    project.up()
    running = programs(workspace)
    emulators = {"armhf": "qemu-arm-static", "arm64": "qemu-aarch64-static"}
    assert [os.path.basename(running[name]) for name in ("mainServer", "r2")] == [emulators[hub], emulators[relay]]
    assert accuracy(project.run()) > 0.85
    processes = workspace.processes()
    project.down()
    assert not any(is_running(process.pid) for process in processes)


def test_a_32_bit_device_is_refused_its_workers(workspace):
    spec = digits_spec()
    spec["devices"]["edge"]["python"] = str(emulated("armhf"))
    with pytest.raises(DeployError, match=r"c1 needs a 64-bit system, and .* there is 32-bit \(armv7l\)"):
        workspace.with_digits(spec).project().up()


def test_a_source_reads_its_file_without_avx2(workspace, atom):
    spec = with_own_file(digits_spec(epochs=5), "atom")
    spec["devices"]["atom"] = {"python": str(atom)}
    project = workspace.with_digits(spec).project()
    project.up()
    assert os.path.basename(programs(workspace)["s1"]) == "qemu-x86_64-static"
    assert accuracy(project.run()) > 0.85


def test_the_operator_reads_a_file_without_avx2(atom, tmp_path):
    command = [atom, "-m", "orchestrator", "data", DIGITS / "digits.csv", "--json"]
    env = os.environ | {"DEPLOY_CACHE": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == 1797
