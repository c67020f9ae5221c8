"""Whole commands, timed side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

DEPLOY = [sys.executable, "-m", "orchestrator"]


@dataclass(frozen=True)
class Took:
    seconds: float
    mib: float  # the peak of its largest process
    output: str


def timed(*command, **options):
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), **streams, **options).pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{(output.read() + errors.read()).decode()[-4000:]}")
        return Took(seconds, usage.ru_maxrss / 1024, output.read().decode())


def interleaved(contenders, rounds=3):
    """Each contender returns a figure, or a mapping of them. Gives each one's medians."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[name].append(contender())
    return {name: _median(found) for name, found in results.items()}


def _median(found):
    if isinstance(found[0], dict):
        return {key: statistics.median(each[key] for each in found) for key in found[0]}
    return statistics.median(found)
