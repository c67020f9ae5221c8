"""Times and memory of the digits example, through the CLI: `python -m benchmarks.digits`.

Needs Linux and a Docker engine. Targets are interleaved, with wheels, image and environments already cached.
"""

import json
import secrets
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.timing import DEPLOY, timed
from orchestrator import locations

ROUNDS = 5
MIB = 1 << 20


def deploy(folder, *arguments):
    """The seconds that a command took, and its JSON object."""
    took = timed(*DEPLOY, *arguments, "--json", cwd=folder)
    return took.seconds, json.loads(took.output)


def outcome(record):
    train, test = record["phases"]
    rate = train["batches"]["done"] / train["seconds"]
    lost = train["batches"]["lost"] + test["batches"]["lost"]
    return f"accuracy {test['accuracy']:.4f}, {lost} lost, {rate:,.0f} batches/s"


def memory(status):
    processes = {entity["name"]: psutil.Process(entity["pid"]) for entity in status["entities"]}
    family = [each for process in processes.values() for each in (process.parent(), process, *process.children())]
    total = sum(each.memory_full_info().pss for each in family)
    return f"{total / MIB:.0f} MiB PSS in all; router {processes['r1'].memory_info().rss / MIB:.0f} MiB RSS"


def main():
    with tempfile.TemporaryDirectory() as folder:
        example = locations.bundled("examples", "digits")
        shutil.copy(example / "digits.csv", folder)
        text = (example / "digits.yaml").read_text().replace("name: digits", f"name: bench-{secrets.token_hex(3)}")
        Path(folder, "deploy.yaml").write_text(text)
        try:
            compare_targets(folder)
            Path(folder, "deploy.yaml").write_text(text.replace("count: 2", "count: 19"))
            steps = {verb: deploy(folder, verb, "--on", "docker") for verb in ("up", "run", "down")}
            print("20 containers:", ", ".join(f"{verb} {seconds:.1f} s" for verb, (seconds, _) in steps.items()))
            print("20 containers:", outcome(steps["run"][1]))
        finally:
            deploy(folder, "down", "--on", "local")
            deploy(folder, "down", "--on", "docker", "--purge")


def compare_targets(folder):
    times = defaultdict(list)
    for target in ("local", "docker"):
        print(f"{target}: first up {deploy(folder, 'up', '--on', target)[0]:.1f} s")
        print(f"{target}: {outcome(deploy(folder, 'run')[1])}")
        if target == "local":
            print(f"{target}: {memory(deploy(folder, 'status')[1])}")
        deploy(folder, "down")
    for _ in range(ROUNDS):
        for target in ("local", "docker"):
            for label, verb in {"up": "up", "up again": "up", "plan": "plan", "run": "run", "down": "down"}.items():
                times[target, label].append(deploy(folder, verb, "--on", target)[0])
    for (target, label), seconds in sorted(times.items()):
        print(f"{target}: {label} {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()
