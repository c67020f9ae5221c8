"""Random faults on a cluster in Docker, one in each run: `python -m benchmarks.soak --faults 100 --seed 0`.

A hang is a run that outlasts its deadline. A silent loss is a run called ok whose counts or weights differ from those
of an undisturbed run. A leftover is a process beyond what the healthy cluster has, or a container after `down`.
"""

import argparse
import functools
import secrets
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import yaml

import docker
from orchestrator import locations
from orchestrator.project import Project
from testbed.ring import ring_spec
from testbed.soak import EPOCHS, FAILURES, containers, soak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options, cluster = parser.parse_args(), f"soak-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(locations.bundled("examples", "digits", "digits.csv"), folder)
        Path(folder, "deploy.yaml").write_text(yaml.safe_dump(ring_spec(cluster, EPOCHS)))
        make_project = functools.partial(Project, folder, on="docker")
        try:
            make_project().up()
            tally = soak(make_project, cluster, options.faults, options.seed, functools.partial(print, flush=True))
        finally:
            make_project().down(purge=True, force=True)
    with closing(docker.from_env()) as client:
        tally["leftovers"] += len(containers(client, cluster))
    print(dict.fromkeys(FAILURES, 0) | tally)
    sys.exit(any(tally[failure] for failure in FAILURES))


if __name__ == "__main__":
    main()
