"""The headline figures of this checkout beside another's: `python -m benchmarks.compare OTHER_CHECKOUT`.

Both run on this Python, get the same specs through the command line, and take turns.
"""

import contextlib
import functools
import json
import os
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.timing import DEPLOY, interleaved, show, timed
from benchmarks.training import ring

TRAININGS = {
    "Batches per second, small": {"model": "small", "batches": 20_000},
    "Rounds per second, fedavg, small": {"model": "small", "batches": 2000, "strategy": "fedavg", "routers": 1},
    "Rounds per second, bsp, small": {"model": "small", "batches": 2000, "strategy": "parameter_server", "routers": 1},
    "Rounds per second, fedavg, large": {"model": "large", "batches": 100, "strategy": "fedavg", "routers": 1},
}


class Checkout:
    """One of the two, with a project folder of its own."""

    def __init__(self, root, folder, shape):
        self._folder = folder
        self._environment = os.environ | {"PYTHONPATH": str(root)}
        (folder / "deploy.yaml").write_text(yaml.safe_dump(ring(folder, **shape)))

    def deploy(self, *arguments):
        return timed(*DEPLOY, *arguments, cwd=self._folder, env=self._environment)

    def seconds(self, *arguments):
        return self.deploy(*arguments).seconds

    def up_seconds(self):
        self.deploy("down")
        return self.seconds("up")

    def rate(self):
        record = json.loads(self.deploy("run", "--json").output)
        [phase] = record["phases"]
        count = record["groups"]["all"]["rounds"] if record["groups"] else phase["batches"]["done"]
        return count / phase["seconds"]


@contextlib.contextmanager
def clusters(roots, shape):
    with contextlib.ExitStack() as stack:
        checkouts = {}
        for name, root in roots.items():
            checkouts[name] = Checkout(root, Path(stack.enter_context(tempfile.TemporaryDirectory())), shape)
            stack.callback(checkouts[name].deploy, "down", "--force")
            checkouts[name].deploy("up", "--run")  # which fills the caches
        yield checkouts


def in_turns(checkouts, measure, *arguments, rounds=5):
    return interleaved({name: functools.partial(measure, each, *arguments) for name, each in checkouts.items()}, rounds)


def main():
    if len(sys.argv) != 2 or not Path(sys.argv[1], "orchestrator").is_dir():
        sys.exit(__doc__)
    roots = {"this": Path(__file__).parents[1], "other": Path(sys.argv[1]).resolve()}
    print("A ratio above 1 is in this checkout's favour.")
    with clusters(roots, {"model": "small", "batches": 100}) as checkouts:
        for command in ("--help", "compile", "status", "run"):
            show(f"deploy {command}", in_turns(checkouts, Checkout.seconds, command, rounds=15), "s")
        show("deploy up", in_turns(checkouts, Checkout.up_seconds, rounds=15), "s")
    for work, shape in TRAININGS.items():
        with clusters(roots, shape) as checkouts:
            show(work, in_turns(checkouts, Checkout.rate), "/s")


if __name__ == "__main__":
    main()
