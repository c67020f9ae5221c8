"""Whole commands, timed side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DEPLOY = [sys.executable, "-m", "orchestrator"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
ROUNDS = int(os.environ.get("ROUNDS", 3))


@dataclass(frozen=True)
class Took:
    seconds: float
    mib: float  # the peak of its largest process
    output: str


def timed(*command, **options):
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        if sys.platform == "linux":
            Path("/proc/self/clear_refs").write_text("5")  # or our own peak would count as the child's
        start = time.perf_counter()
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), **streams, **options).pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{(output.read() + errors.read()).decode()[-4000:]}")
        return Took(seconds, usage.ru_maxrss / 1024, output.read().decode())


def interleaved(contenders, rounds=ROUNDS):
    """Each contender returns a figure, or a mapping of them. Gives each one's medians."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[name].append(contender())
    return {name: _median(found) for name, found in results.items()}


def show(work, found, unit):
    """The first is ours. A ratio above 1 is in its favour."""
    (name, ours), *others = found.items()
    ratios = {other: ours / theirs if unit == "/s" else theirs / ours for other, theirs in others}
    beside = "".join(f"; {other} {_figure(found[other])} {unit} ({ratio:.2f}x)" for other, ratio in ratios.items())
    print(f"{work}: {name} {_figure(ours)} {unit}{beside}", flush=True)


def run_parts(*parts, make_arguments=list):
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(*make_arguments())


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _median(found):
    if isinstance(found[0], dict):
        return {key: statistics.median(each[key] for each in found) for key in found[0]}
    return statistics.median(found)
