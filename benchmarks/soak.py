"""Seeded faults on short runs: `python -m benchmarks.soak --runs 300 --seed 0`.

Runs have one fault or several at once, members that leave for good, come late or flap, and faults in the middle of a
checkpoint. They strike entities and single workers, or with `--on docker` entities and whole devices.

A hang is a run that outlasts its deadline, or a cluster that is not ready again. A result is wrong if a group with
`min_members` differs from a plain PyTorch replay of the record, or another group from an undisturbed run. A leftover is
a process beyond those of the healthy cluster, or anything that outlives `down`.
"""

import argparse
import functools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from testbed.materials import import_pytorch


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="RUN", help="repeats the runs with these numbers")
    parser.add_argument("--on", choices=["local", "docker"], default="local")
    parser.add_argument("--clusters", type=int, default=4, help="how many run at once; two for each core is the most")
    options = parser.parse_args()

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every restart would compile PyTorch again
    import_pytorch()
    from testbed.soak.runner import Soak
    from testbed.soak.trial import FAILURES

    folder, started = Path(tempfile.mkdtemp(prefix="deploy-soak-")), time.monotonic()
    os.environ["DEPLOY_HOME"] = str(folder / "home")
    soak = Soak(folder, options.seed, options.on, functools.partial(print, flush=True))
    tally = soak.run(options.only or range(1, options.runs + 1), options.clusters)

    print(f"\nIn {time.monotonic() - started:.0f} s:")
    for name in [*sorted(set(tally) - set(FAILURES)), *FAILURES]:
        print(f"{tally[name]:6}  {name}")
    if any(tally[name] for name in FAILURES):
        shutil.rmtree(folder / "home/environments", ignore_errors=True)
        sys.exit(f"The evidence is in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
