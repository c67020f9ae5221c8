"""Training beside plain PyTorch, DDP and Flower, on this machine: `python -m benchmarks.training [PART]...`."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.peer_tools import PEERS, peers
from benchmarks.timing import DEPLOY, interleaved, run_parts, show, timed
from orchestrator import Project
from testbed.materials import mnist_file, pytorch_folder

LAYERS = {"small": "5,16,8,3", "large": "5,1000,1000,3"}
LAYERS["cnn"] = "28x28x1k3x3x1x8s1,26x26x8k2s2,13x13x8k3x3x8x16s1,11x11x16k2s2,10"
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--master-port=29617", "--nproc-per-node=4"]


def ring(folder, model, batches, strategy=None, workers=2, routers=4):
    """Two clients behind a ring of four routers, or behind one. The data has 100 batches."""
    rows = np.random.default_rng(0).normal(size=(5000, 5))
    np.save(folder / "rows.npy", np.column_stack([rows, rows[:, :3].argmax(axis=1)]))
    names = list("wx"[:workers])
    return {
        "name": f"bench-{secrets.token_hex(3)}",
        "devices": {"hub": {}, "edge": {"count": 2}},
        "main_server": {"device": "hub", "router": "r1"},
        "routers": {
            f"r{n + 1}": {"device": "hub", "links": [f"r{(n + 1) % 4 + 1}"] * (routers > 1)} for n in range(routers)
        },
        "sources": {"s": {"device": "hub", "router": "r1"}},
        "clients": {
            f"c{n}": {
                "device": f"edge{n}",
                "router": f"r{min(2 * n, routers)}",
                "workers": {f"{x}{n}": "net" for x in names},
            }
            for n in (1, 2)
        },
        "models": {
            "net": {"type": "image_classification" if model == "cnn" else "classification", "layers": LAYERS[model]}
        },
        "groups": {"all": {"strategy": strategy, "members": "w1,w2,x1,x2", "every": 1}} if strategy else {},
        "experiment": {
            "data": mnist_file() if model == "cnn" else "rows.npy",
            "batch_size": 50,
            "phases": [
                {
                    "name": "train",
                    "type": "training",
                    "epochs": batches // 100,
                    "streams": [{"source": "s", "workers": [f"{x}{n}" for x in names for n in (1, 2)]}],
                }
            ],
        },
    }


@contextlib.contextmanager
def cluster(*shape, **options):
    with tempfile.TemporaryDirectory() as folder, Project.build(ring(Path(folder), *shape, **options), folder) as made:
        yield made


def rate(project, of_rounds=False):
    result = project.run()
    [phase] = result.phases
    assert result.ok and phase.batches.done == phase.planned and phase.epoch_losses[-1] < phase.epoch_losses[0]
    return (result.record["groups"]["all"]["rounds"] if of_rounds else phase.batches.done) / phase.seconds


def environment():
    quiet = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_LOG_LEVEL": "ERROR",
    }
    return os.environ | quiet | {"PYTHONPATH": str(pytorch_folder()), "FLWR_DISABLE_UPDATE_CHECK": "1"}


def peer(*command, python=sys.executable):
    return lambda: float(timed(python, *command, cwd=PEERS, env=environment()).output.split()[-1])


def start():
    def up():
        seconds = timed(*DEPLOY, "up", project.spec).seconds
        assert {each.state for each in project.status().entities} == {"ready"}
        project.down()
        return seconds

    with cluster("small", 100) as project:
        project.down()
        torch = lambda: timed(sys.executable, "-c", "import torch", env=environment()).seconds  # noqa: E731
        torch()  # which compiles its bytecode
        show("Up of 2 clients, 4 routers and a source", interleaved({"deploy": up, "import torch": torch}), "s")


def throughput():
    for model, batches, workers in (("small", 40_000, 2), ("cnn", 1500, 1)):
        with cluster(model, batches, workers=workers) as project:
            found = interleaved({"deploy": lambda: rate(project), "one loop": peer("loop.py", model, batches // 3)})
        show(f"Batches per second, {model}", found, "/s")


def rounds():
    for model, count in (("small", 1000), ("large", 50)):
        with contextlib.ExitStack() as stack:
            shapes = {x: (x, 2, 1) for x in ("fedavg", "parameter_server")} | {"fedavg on the ring": ("fedavg", 2, 4)}
            ours = {name: stack.enter_context(cluster(model, 4 * count, *shape)) for name, shape in shapes.items()}
            contenders = {name: lambda project=project: rate(project, of_rounds=True) for name, project in ours.items()}
            contenders["DDP"] = peer(*TORCHRUN, "loop.py", model, count // 2)
            contenders["Flower"] = peer("flower.py", model, count // 2, python=peers() / "python")
            found = interleaved(contenders)
        for name in ours:
            show(
                f"Rounds per second, {model}", {name: found[name], "DDP": found["DDP"], "Flower": found["Flower"]}, "/s"
            )


def partial_rounds():
    """What it costs to be ready for absent members, and to draw them afresh. Each has one batch in a round."""

    def contender(**settings):
        spec["groups"]["all"] = {"strategy": "fedavg", "members": "w1,w2,x1,x2", "local_epochs": 1, **settings}
        project = Project.build(spec, folder)
        project.up()
        result = project.run()
        assert result.ok and result.record["groups"]["all"]["rounds"] == 500
        return 500 / result.phases[0].seconds

    with tempfile.TemporaryDirectory() as folder:
        spec = ring(Path(folder), "small", 100, "fedavg", routers=1)
        spec["experiment"]["batch_size"] = 1250
        [phase] = spec["experiment"]["phases"]
        with Project.build(spec, folder):
            del phase["epochs"]
            phase["rounds"] = 500
            contenders = {
                "min_members: 2": lambda: contender(min_members=2),
                "fraction: 0.5": lambda: contender(fraction=0.5),
                "all members": contender,
            }
            show("Rounds per second, by `rounds`", interleaved(contenders), "/s")


def pss(roots):
    """The MiB of these processes and all below them, with what they share counted once."""
    return sum(each.memory_full_info().pss for root in roots for each in (root, *root.children(True))) / (1 << 20)


def memory():
    def ours():
        with cluster("small", 4000, "fedavg") as project:
            rate(project)
            return pss(psutil.Process(each.pid).parent() for each in project.status().entities)

    def ddp():
        command, peak = [sys.executable, *TORCHRUN, "loop.py", "small", "1000"], 0
        with subprocess.Popen(command, cwd=PEERS, env=environment(), stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, pss([psutil.Process(process.pid)]))
                time.sleep(0.5)
            assert json.load(process.stdout)
        return peak

    show("Memory of 4 workers", interleaved({"deploy": ours, "DDP": ddp}), "MiB")


if __name__ == "__main__":
    run_parts(start, throughput, rounds, partial_rounds, memory)
