"""Workers that ask for CUDA. Most of this needs an NVIDIA GPU, and a python3 with PyTorch for it."""

from pathlib import Path

import pytest

from orchestrator.agent.observe import facts
from tests.support.experiments import experiment, one_device, running, stream
from tests.support.workspace import digits_spec, unique_name

HAS_GPU = facts(str(Path.home()))["has_gpu"]
MODELS = {
    "cnn": {"type": "image_classification", "layers": "8x8x1k3x3x1x8s1t1,8x8x8k2s2,10", "optimizer": {"lr": 0.02}},
    "lstm": {"type": "classification", "layers": ["8x8", {"type": "lstm", "size": 32}, 10], "optimizer": {"lr": 0.02}},
    "mlp": {
        "type": "classification",
        "layers": "64,32,10",
        "optimizer": {"lr": 0.02, "clip_norm": 5},
        "loss": "weighted_se",
    },
    "lm": {"type": "classification", "layers": "64,10", "optimizer": "levenberg_marquardt", "l2": 1e-5},
}
GROUPS = {"fed": ("fedavg", 2), "ps": ("parameter_server", 2), "ring": ("allreduce", 2), "lone": ("allreduce", 1)}
GROUPS |= {"pipe": ("pipeline", 2), "jury": ("ensemble", 2), "drawn": ("fedavg", 2), "buffered": ("fedbuff", 2)}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    if not HAS_GPU:
        pytest.skip("there is no NVIDIA GPU here")
    groups = {
        name: {"strategy": kind, "members": [f"{name}{n}" for n in range(size)]}
        for name, (kind, size) in GROUPS.items()
    }
    workers = {name: name for name in MODELS} | {name: "mlp" for each in groups.values() for name in each["members"]}
    spec = one_device(unique_name(), MODELS, workers, groups=groups, network="trusted")
    spec["clients"]["c"]["cuda"] = True
    yield from running(tmp_path_factory, spec)


@pytest.mark.parametrize("name", [*MODELS, *GROUPS])
def test_it_trains_on_the_gpu(shared, name):
    streams = [stream("s1", name)]
    training = {"epochs": 6, "streams": streams, "validation": "every_epoch", "checkpoint": {"every_epochs": 3}}
    if name in ("drawn", "buffered"):
        training["rounds"] = training.pop("epochs") * 2
    # Levenberg-Marquardt fits each batch outright, so its batches must be large.
    settings = {"data": {"holdout": 0.2}, "batch_size": 720 if name == "lm" else 32}
    result = experiment(shared, training, {"type": "prediction", "streams": streams}, **settings)
    assert result.ok, result.record["error"]
    trained, scored = result.record["phases"]
    backend = trained["groups"].get(name, {}).get("backend")
    expected = "cpu" if (name, backend) == ("pipe", "gloo") else "cuda"
    assert {worker["processor"].partition(":")[0] for worker in trained["workers"].values()} == {expected}
    assert scored["accuracy"] > 0.85 and (name != "lone" or backend == "nccl")


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU here")
def test_without_a_gpu_the_cpu_is_used_with_a_warning(workspace):
    spec = digits_spec(epochs=1)
    spec["clients"]["c"]["cuda"] = True
    done = workspace.with_digits(spec).cli("up", "--run", "--json")
    assert "c1 asks for CUDA, but edge1 has no NVIDIA GPU" in done.stderr and '"processor": "cpu"' in done.stdout
