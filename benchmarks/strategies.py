"""Each strategy on real MNIST rows, stragglers, and a server's memory on Linux: `python -m benchmarks.strategies`."""

import contextlib
import secrets
import statistics
import sys
import tempfile
from pathlib import Path

import psutil
import yaml

from benchmarks.timing import run_parts
from orchestrator.project import Project
from testbed.materials import mnist_file, pytorch_folder

EPOCHS, SEEDS, MIB = 15, (0, 1, 2), 1 << 20
MLP = {"type": "image_classification", "layers": "784,128,64,32,10", "optimizer": {"lr": 0.002}}
STRATEGIES = {
    "fedavg": {"strategy": "fedavg"},
    "bsp": {"strategy": "parameter_server"},
    "ssp": {"strategy": "parameter_server", "sync": "ssp"},
    "async": {"strategy": "parameter_server", "sync": "async"},
    "allreduce": {"strategy": "allreduce"},
    "pipeline": {"strategy": "pipeline"},
    "ensemble": {"strategy": "ensemble"},
}
# Eight members cannot compute at once on a few cores, so each waits as a device of its own would take time.
PACED = """
import time

class Paced:
    def preprocess(self, batch):
        time.sleep(0.02 * (10 if self.context.index == 7 else 1))
        return batch.features / 255, batch.labels
"""


@contextlib.contextmanager
def cluster(model, group, members):
    with tempfile.TemporaryDirectory() as folder:
        workers = {f"w{n}": "m" for n in range(members)}
        spec = {
            "name": f"bench-{secrets.token_hex(3)}",
            "network": "trusted",
            "devices": {"box": {}},
            "sources": {
                "s1": {"device": "box", "policy": "casting" if group["strategy"] == "ensemble" else "round_robin"}
            },
            "clients": {"c": {"device": "box", "workers": workers}},
            "models": {"m": model},
            "groups": {"team": group | {"members": list(workers)}},
        }
        if group["strategy"] in ("fedavg", "parameter_server"):
            spec["clients"]["host"], spec["groups"]["team"]["server"] = {"device": "box"}, "host"
        Path(folder, "paced.py").write_text(PACED)
        project = Project(folder)

        def run(epochs, seed=0, **rows):
            streams = [{"source": "s1", "workers": ["team"], **rows}]
            phases = [{"name": "train", "type": "training", "epochs": epochs}, {"name": "test", "type": "prediction"}]
            data = {"path": str(mnist_file()), "holdout": 0.2}
            spec["experiment"] = {
                "data": data,
                "seed": seed,
                "phases": [each | {"streams": streams} for each in phases],
            }
            Path(folder, "deploy.yaml").write_text(yaml.safe_dump(spec))
            project.up()
            result = project.run()
            return result.record["phases"] if result.ok else sys.exit(result.record["error"])

        try:
            yield run, project
        finally:
            project.down()


def one_process(seed):
    """The same rows, model and optimizer in a plain PyTorch loop."""
    sys.path.append(str(pytorch_folder()))
    import numpy as np
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rows = torch.from_numpy(
        np.loadtxt(mnist_file(), "f4", delimiter=",")[np.random.RandomState([0, seed, 0]).permutation(5000)]
    )
    x, y = rows[:, :-1] / 255, rows[:, -1].long()
    layers = [part for pair in ((784, 128), (128, 64), (64, 32)) for part in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*layers, nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    for _ in range(EPOCHS):
        for batch in torch.randperm(4000).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return (model(x[4000:]).argmax(dim=1) == y[4000:]).float().mean().item()


def accuracy():
    print(f"one process: {statistics.mean(map(one_process, SEEDS)):.4f}", flush=True)
    for name, group in STRATEGIES.items():
        with cluster(MLP, group, members=4) as (run, _):
            scores = [run(EPOCHS, seed)[1]["accuracy"] for seed in SEEDS]
        print(f"{name}: {statistics.mean(scores):.4f} ({min(scores):.3f} to {max(scores):.3f})", flush=True)


def stragglers():
    for name in ("bsp", "fedavg"):
        seconds = []
        for drops in (False, True):
            group = STRATEGIES[name] | {"stragglers": drops, "every": 3}
            with cluster(MLP | {"task": "paced:Paced"}, group, members=8) as (run, _):
                train, test = run(EPOCHS)
            seconds.append(train["seconds"])
            print(
                f"{name}, stragglers {drops}: {seconds[-1]:.1f} s, {train['dropped']} dropped, {test['accuracy']:.3f}"
            )
        print(f"{name}: {seconds[0] / seconds[1]:.1f} times sooner", flush=True)


def peak_bytes(process):
    status = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) << 10


def memory():
    model, shard = MLP | {"layers": "784,2800,2800,10"}, 4 * (785 * 2800 + 2801 * 2800 + 2801 * 10)
    for name in ("bsp", "async"):
        for members in (2, 16):
            with cluster(model, STRATEGIES[name], members) as (run, project):
                run(1, rows=[0, 32 * 3 * members])
                host = next(each.pid for each in project.status().entities if each.name == "host")
                [server] = psutil.Process(host).children()
                peak = peak_bytes(server)
            print(
                f"{name}, {members} members, a shard of {shard / MIB:.0f} MiB: server's peak {peak / MIB:.0f} MiB RSS",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(accuracy, stragglers, memory)
