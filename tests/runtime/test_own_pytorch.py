"""Workers under a device's own PyTorch: ours, in a virtual environment that makes it pass for another build."""

import venv

import pytest
import yaml

from orchestrator import locations
from orchestrator.errors import DeployError
from testbed.materials import pytorch_folder
from tests.support.experiments import experiment, one_device, stream
from tests.support.workspace import unique_name

# It runs just before PyTorch loads its package `distributed`.
DISGUISE = """
import sys

class Disguise:
    def find_spec(self, name, path, target=None):
        if name == "torch.distributed":
            torch = sys.modules["torch"]
            sys.meta_path.remove(self)
            {change}

sys.meta_path.insert(0, Disguise())
"""


@pytest.fixture
def with_build(workspace, tmp_path):
    """A cluster whose client is started as one with a GPU is, but trains on the CPU."""
    playbook = yaml.safe_load(locations.bundled("playbooks", "native", "playbook.yaml").read_text())
    playbook["entities"]["client"] = client = playbook["entities"].pop("cuda_client")
    client["check"][-1] = "cpu"
    workspace.write("own.yaml", playbook)
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "pytorch.pth").write_text(f"{pytorch_folder()}\nimport disguise\n")
    groups = {
        name: {"strategy": strategy, "members": [f"{name}1", f"{name}2"]}
        for name, strategy in {"fed": "fedavg", "ring": "allreduce", "pipe": "pipeline"}.items()
    }
    workers = {name: "mlp" for group in groups.values() for name in group["members"]}
    models = {"mlp": {"type": "classification", "layers": "64,32,10"}}
    spec = one_device(unique_name(), models, workers, groups=groups, network="trusted", playbook="own.yaml")
    # In a home of its own, no earlier test has passed the check for it.
    spec["devices"]["box"] = {"python": str(tmp_path / "venv/bin/python"), "home": str(tmp_path / "home")}

    def disguise(change):
        (packages / "disguise.py").write_text(DISGUISE.format(change=change))
        return workspace.with_digits(spec)

    return disguise


def test_a_build_that_is_too_old_is_refused_at_up(with_build):
    workspace = with_build("torch.__version__ = '2.1.0a0+41361538.nv23.06'")
    with pytest.raises(
        DeployError, match=r"needs PyTorch 2\.4 or newer, and \S+/venv/bin/python has PyTorch 2\.1\.0a0"
    ):
        workspace.project().up()


def test_a_crash_in_the_forked_step_is_found_at_up(with_build):
    workspace = with_build("import os; os.register_at_fork(after_in_child=os.abort)")
    with pytest.raises(DeployError, match="check was killed by signal 6"):
        workspace.project().up()


def test_a_build_without_distributed_federates_and_says_why_it_cannot_link_directly(with_build):
    # A build for Jetson lacks these, and PyTorch goes by them.
    workspace = with_build("del torch._C._c10d_init, torch._C._rpc_init, torch._C._dist_autograd_init")
    workspace.project().up()
    assert experiment(workspace, {"streams": [stream("s1", "fed")]}).ok
    for group, strategy in (("ring", "allreduce"), ("pipe", "pipeline")):
        error = experiment(workspace, {"streams": [stream("s1", group)]}).record["error"]
        assert f"{strategy} needs torch.distributed" in error and "Traceback" not in error


def test_a_pipeline_needs_a_newer_build_than_an_all_reduce(with_build):
    workspace = with_build("torch.__version__ = type(torch.__version__)('2.9.0')")
    workspace.project().up()
    assert experiment(workspace, {"streams": [stream("s1", "ring")]}).ok
    assert "pipeline needs PyTorch 2.13" in experiment(workspace, {"streams": [stream("s1", "pipe")]}).record["error"]
