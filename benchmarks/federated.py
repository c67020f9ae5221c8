"""A federated study on all of Fashion-MNIST, beside a plain loop, pfl and Flower.

`python -m benchmarks.federated [accuracy] [rounds] [populations]`. `QUICK=1` takes a fifth of the rounds, once.
It needs Debian's dataset-fashion-mnist and iproute2.
"""

import contextlib
import functools
import json
import os
import secrets
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
import yaml

from benchmarks.peer_tools import PEERS, peers
from benchmarks.timing import ROUNDS, interleaved, run_parts, show, timed
from benchmarks.training import environment, pss
from orchestrator import Project

STUDY = Path(__file__).parents[1] / "examples/federated_study"
IS_QUICK = bool(os.environ.get("QUICK"))
TURNS, SEEDS = (1, [0]) if IS_QUICK else (ROUNDS, [0, 1, 2])
CORES = 2  # for every contender that can use more than one
COHORT = 10
# A peer has no network but loopback, and none of its processes outlives it.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
# Without the second, Ray looks for its own address by a route to the internet.
QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={CORES}"]
LENET = [
    {"type": "conv", "input": "28x28x1", "kernel": 5, "size": 6, "function": "relu"},
    {"type": "pooling", "kernel": 2, "function": "max"},
    {"type": "conv", "kernel": 5, "size": 16, "function": "relu"},
    {"type": "pooling", "kernel": 2, "function": "max"},
    *(120, 84, 10),
]


@dataclass(frozen=True)
class Job:
    model: list | str  # the widths, or "cnn"
    participants: int
    lr: float
    rounds: int
    seed: int = 0

    def for_rounds(self, rounds):
        return replace(self, rounds=max(4, rounds // 5) if IS_QUICK else rounds)


PAPER = Job([784, 200, 200, 10], participants=100, lr=0.1, rounds=100)
LOGISTIC = Job([784, 10], participants=1000, lr=0.03, rounds=1000)
CNN = Job("cnn", participants=100, lr=0.1, rounds=12)


class Study:
    """The example's cluster, with the data that the peers read too."""

    def __init__(self, folder):
        self.folder, self._name = folder, f"bench-{secrets.token_hex(3)}"
        timed(sys.executable, STUDY / "fashion.py", "--out", folder)

    def project(self, job, split="even", steps=None):
        spec = yaml.safe_load((STUDY / "paper.yaml").read_text()) | {"name": self._name}
        model, group, experiment = spec["models"]["net"], spec["groups"]["fed"], spec["experiment"]
        model["layers"], model["optimizer"]["lr"] = LENET if job.model == "cnn" else job.model, job.lr
        group |= {"participants": job.participants, "fraction": COHORT / job.participants}
        experiment["seed"] = job.seed
        training = experiment["phases"][0]
        training |= {"rounds": job.rounds, "split": split}
        del training["validation"], training["validation_data"]
        if steps:  # of one row each, so that a round's work is the same however few rows a participant has
            del group["local_epochs"]
            group["every"], experiment["batch_size"] = steps, 1
            experiment["phases"] = [training]
        return Project.build(spec, self.folder)

    def run(self, job, **options):
        result = self.project(job, **options).run()
        assert result.ok, result.error
        training, test = result.phases[0], result.phases[-1]
        assert training.groups["fed"].rounds == job.rounds
        return {"rate": job.rounds / training.seconds, "accuracy": test.accuracy, "folder": result.folder}

    def peer(self, job, *command, partition=None):
        given = asdict(job) | {"cohort": COHORT, "cores": CORES, "folder": self.folder, "partition": partition}
        variables = environment() | QUIET_RAY | {"JOB": json.dumps(given, default=str)}
        output = timed(*ISOLATED, *command, cwd=PEERS, env=variables).output
        return json.loads(next(line for line in output.splitlines() if line.startswith('{"rate"')))


def accuracy(study):
    def repeat(job, ours):
        partition = ours["folder"] / "partitions/train/fed.csv"
        return study.peer(job, sys.executable, "federated_loop.py", partition=partition)

    jobs = [replace(PAPER.for_rounds(PAPER.rounds), seed=seed) for seed in SEEDS]
    splits = {"IID": "even", "shards": {"shards": 2}}
    ours = {name: [study.run(job, split=split) for job in jobs] for name, split in splits.items()}
    with ThreadPoolExecutor(CORES) as pool:
        plain = {name: pool.map(repeat, jobs, runs) for name, runs in ours.items()}
        for name in splits:
            found = [[100 * each["accuracy"] for each in runs] for runs in (ours[name], plain[name])]
            texts = [f"{statistics.mean(each):.2f}% ({', '.join(f'{x:.2f}' for x in each)})" for each in found]
            gap = statistics.mean(found[0]) - statistics.mean(found[1])
            work = f"Test accuracy after {jobs[0].rounds} rounds, {name}"
            print(f"{work}: deploy {texts[0]}; a plain loop {texts[1]}; {gap:+.2f} points", flush=True)


def rounds(study):
    """A peer's first two rounds are not timed. All of ours are, with the checkpoints that it leaves as it goes."""

    def rate(measure, *arguments):
        found = measure(*arguments)
        assert found["accuracy"] > 0.2, "it has learnt nothing"
        return found["rate"]

    pfl, flower = peers("requirements-pfl.txt") / "python", peers("requirements-flower.txt") / "python"
    # Each with the rounds that take pfl and Flower a few seconds.
    jobs = {"784-200-200-10": (PAPER, 20, 20), "784-10": (LOGISTIC, 300, 30), "a CNN": (CNN, 8, 8)}
    for name, (job, pfl_rounds, flower_rounds) in jobs.items():
        for_pfl = functools.partial(rate, study.peer, job.for_rounds(pfl_rounds), pfl)
        contenders = {
            "deploy": functools.partial(rate, study.run, job.for_rounds(job.rounds)),
            "pfl": functools.partial(for_pfl, "federated_pfl.py"),
            f"pfl in {CORES} processes": functools.partial(for_pfl, *TORCHRUN, "federated_pfl.py"),
        }
        found = interleaved(contenders, TURNS)
        # Ray takes longer to start than all the others take to run, so Flower has one turn.
        found["Flower"] = rate(study.peer, job.for_rounds(flower_rounds), flower, "federated_flower.py")
        show(f"Rounds per second, {name}, {job.participants:,} participants", found, "/s")


def populations(study):
    """Memory is measured on the large model, and time on the small one, where no overhead can hide."""
    for participants in (1000, 10_000, 60_000):
        large, small = (replace(job.for_rounds(job.rounds), participants=participants) for job in (PAPER, LOGISTIC))
        supervisors = {psutil.Process(each.pid).parent() for each in study.project(large).status().entities}
        peak = 0
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(study.run, large)
            while not running.done():
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, pss(supervisors))
                time.sleep(0.2)
            running.result()
        started = time.perf_counter()
        rate = interleaved({"deploy": lambda job=small: study.run(job, steps=6)["rate"]}, TURNS)["deploy"]
        whole = (time.perf_counter() - started) / TURNS
        figures = f"{peak:,.0f} MiB at most for the cluster; {1000 / rate:.2f} ms a round; {whole:.1f} s a run"
        print(f"{participants:,} participants, {COHORT} a round: {figures} of {small.rounds:,} rounds", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = Study(Path(scratch))
        with made.project(PAPER):
            run_parts(accuracy, rounds, populations, make_arguments=lambda: [made])
