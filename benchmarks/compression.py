"""Bytes and accuracy under each `compression`, on all of Fashion-MNIST: `python -m benchmarks.compression`."""

import secrets
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.federated import SEEDS, STUDY
from benchmarks.timing import timed
from orchestrator import Project

COMPRESSIONS = ["none", "float16", "int8", {"top_k": 0.02}]
STREAMS = [{"source": "s", "workers": "fed"}]
MODEL = {"type": "nn", "layers": [784, 200, 200, 10], "loss": "cross_entropy", "optimizer": {"type": "sgd", "lr": 0.1}}
SPEC = {
    "name": f"bench-{secrets.token_hex(3)}",
    "devices": {"hub": {}, "edge": {"count": 4}},
    "sources": {"s": {"device": "hub"}},
    "clients": {"c": {"device": "edge", "workers": {"w": "net"}}},
    "models": {"net": MODEL},
    "groups": {"fed": {"strategy": "fedavg", "members": "w", "every": 5}},
    "experiment": {
        "data": "train.npz",
        "batch_size": 50,
        "phases": [
            {"name": "train", "type": "training", "rounds": 300, "streams": STREAMS},
            {"name": "test", "type": "prediction", "data": "test.npz", "streams": STREAMS},
        ],
    },
}


def measure(project, compression):
    """The mean bytes of updates and weights, and each seed's accuracy."""
    results = [project.run(set={"groups.fed.compression": compression, "experiment.seed": seed}) for seed in SEEDS]
    assert all(result.ok for result in results), [result.error for result in results]
    groups = [result.record["groups"]["fed"] for result in results]
    sent = statistics.mean(group["bytes_up"] + group["bytes_down"] for group in groups)
    return sent, [100 * result.phases[-1].accuracy for result in results]


def main(folder):
    timed(sys.executable, STUDY / "fashion.py", "--out", folder)
    lossless = None
    with Project.build(SPEC, folder) as project:
        for compression in COMPRESSIONS:
            sent, accuracies = measure(project, compression)
            lossless = lossless or sent
            each = ", ".join(f"{accuracy:.2f}" for accuracy in accuracies)
            figures = f"{sent / 1e6:,.0f} MB ({lossless / sent:.2f}x); {statistics.mean(accuracies):.2f}% ({each})"
            print(f"{compression}: {figures}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
