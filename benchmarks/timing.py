"""Whole commands, timed side by side."""

import os
import statistics
import subprocess
import sys
from dataclasses import dataclass

DEPLOY = [sys.executable, "-m", "orchestrator"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
ROUNDS = int(os.environ.get("ROUNDS", 3))
# A child's peak memory starts at its parent's, so a small parent stands between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(end=f"\\0{status} {time.perf_counter() - start} {usage.ru_maxrss / 1024}")
"""


@dataclass(frozen=True)
class Took:
    seconds: float
    mib: float  # the peak of its largest process
    output: str


def timed(*command, **options):
    launcher = [sys.executable, "-IS", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launcher, input="", capture_output=True, text=True, **options)
    output, _, figures = done.stdout.rpartition("\0")
    if not figures.startswith("0 "):
        sys.exit(f"{command} failed:\n{(output + done.stderr)[-4000:]}")
    return Took(*map(float, figures.split()[1:]), output)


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
