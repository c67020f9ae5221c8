"""What it costs to notice that 1 GB of data has changed: `python -m benchmarks.checks`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from orchestrator.agent.data_cache import hash_data, keep_data
from orchestrator.agent.request import Request
from orchestrator.agent.slot import Slot
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.reading import VALUES, Reading

ROWS, COLUMNS, REPEATS = 2_500_000, 100, 5


def seconds(check, path, is_cold):
    if is_cold:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    check()
    return time.perf_counter() - start


def report(what, check, path):
    warm, cold = (statistics.median(seconds(check, path, x) for _ in range(REPEATS)) for x in (False, True))
    print(f"{what}: {warm:.2f} s from memory, {cold:.2f} s from the disk", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEPLOY_CACHE"] = folder
        path = Path(folder, "data.npy")
        np.save(path, np.random.default_rng(0).random((ROWS, COLUMNS), np.float32))
        time.sleep(2.5)  # or the file is too new for its hash to be remembered
        matrix = open_dataset(path, Reading(VALUES)).matrix
        report("A converted file", lambda: open_dataset(path, Reading(VALUES)), matrix)

        request = Request(Slot("local", "bench", "device"), is_heard=False)
        request.slot.home = folder
        request.slot.root = str(Path(folder, "device"))
        piece = Path(request.slot.path("data", "piece"))
        piece.parent.mkdir(parents=True)
        matrix.rename(piece)
        hash_data(request, ["piece"])
        report("A piece on a device", lambda: keep_data(request, ["piece"], 0), piece)


if __name__ == "__main__":
    main()
