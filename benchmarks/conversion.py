"""`deploy data` beside `numpy.loadtxt` on 1 GB of CSV: `python -m benchmarks.conversion`."""

import io
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import DEPLOY, interleaved, timed

BYTES = 10**9
CHANCE = np.random.default_rng(0)
KINDS = {
    "100 decimals a row": (lambda: CHANCE.normal(size=(5000, 100)), "%.6f"),
    "10 of NumPy's exponents a row": (lambda: CHANCE.normal(size=(50_000, 10)), "%.18e"),
    "784 pixels a row": (lambda: CHANCE.integers(256, size=(1000, 784)) * (CHANCE.random((1000, 784)) < 0.2), "%d"),
}
LOADTXT = "import sys, numpy; print(len(numpy.loadtxt(sys.argv[1], delimiter=',', dtype='f4')))"


def compare(kind, path):
    make, form = KINDS[kind]
    features, block = make(), io.BytesIO()
    labels = np.arange(len(features)) % 10
    np.savetxt(block, np.column_stack([features, labels]), [form] * features.shape[1] + ["%d"], ",")
    repeats = -(-BYTES // block.tell())
    with path.open("wb") as file:
        file.writelines([block.getvalue()] * repeats)

    def figures(took, rows):
        assert rows == repeats * len(features)
        return {"seconds": took.seconds, "mib": took.mib}

    def ours():
        with tempfile.TemporaryDirectory(dir=path.parent) as cache:
            took = timed(*DEPLOY, "data", path, "--json", env=os.environ | {"DEPLOY_CACHE": cache})
        return figures(took, json.loads(took.output)["rows"])

    def theirs():
        return figures(took := timed(sys.executable, "-c", LOADTXT, path), int(took.output))

    found = interleaved({"deploy": ours, "loadtxt": theirs})
    shown = ", ".join(f"{name} {each['seconds']:.1f} s and {each['mib']:.0f} MiB" for name, each in found.items())
    print(f"{kind}: {shown}; {found['loadtxt']['seconds'] / found['deploy']['seconds']:.1f}x", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for kind in KINDS:
            compare(kind, Path(folder, "data.csv"))


if __name__ == "__main__":
    main()
