"""What a trial costs beyond its training, and a report of 500 runs: `python -m benchmarks.sweeps`."""

import json
import secrets
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.timing import DEPLOY, interleaved, show, timed
from orchestrator import Project, RunResult, locations

RATE = "models.mlp.optimizer.lr"
RATES = [0.001, 0.003, 0.01]
SEEDS = 2
REPORTED_RUNS = 500


def trials(project, folder):
    """Each figure is the time for one trial, less that of its phases."""

    def overhead(seconds, folders):
        phases = [sum(phase.seconds for phase in RunResult.load(folder / each).phases) for each in folders]
        return seconds / len(phases) - statistics.mean(phases)

    def sweep():
        values = f"{RATE}={','.join(map(str, RATES))}"
        took = timed(*DEPLOY, "sweep", "--set", values, "--seeds", SEEDS, "--fresh", "--json", cwd=folder)
        return overhead(took.seconds, [run["folder"] for run in json.loads(took.output)["runs"]])

    def python_sweep():
        start = time.perf_counter()
        runs = project.sweep({RATE: RATES}, seeds=SEEDS, fresh=True).runs
        return overhead(time.perf_counter() - start, [run.folder for run in runs])

    def python_loop():
        start = time.perf_counter()
        runs = [project.run(set={RATE: rate, "experiment.seed": seed}) for seed in range(SEEDS) for rate in RATES]
        return overhead(time.perf_counter() - start, [run.folder for run in runs])

    def shell_loop():
        took = [timed(*DEPLOY, "run", "--set", f"{RATE}={rate}", "--json", cwd=folder) for rate in RATES]
        return overhead(sum(each.seconds for each in took), [json.loads(each.output)["folder"] for each in took])

    show("beyond a trial's phases", interleaved({"deploy sweep": sweep, "deploy run": shell_loop}), "s")
    show("the same in Python", interleaved({"Project.sweep": python_sweep, "Project.run": python_loop}), "s")


def report(run, folder):
    """Copies of one run stand for 40 settings with 12 or 13 seeds each. Each has 200 validations."""
    record, spec = run.record, yaml.safe_load((run.folder / "spec.yaml").read_text())
    last = record["phases"][0]["validation"]["fed"][-1]
    steps = [{"iteration": n, "round": n, "bytes": 1000 * n, "seconds": n / 10} for n in range(1, 201)]
    record["phases"][0]["validation"]["fed"] = [last | step | {"accuracy": 1 - 1 / step["round"]} for step in steps]
    copies = [folder / "copies" / str(number) for number in range(REPORTED_RUNS)]
    for number, copy in enumerate(copies):
        spec["models"]["mlp"]["optimizer"]["lr"] = (1 + number % 8) / 100
        spec["experiment"] |= {"batch_size": 10 + number // 8 % 5, "seed": number // 40}
        copy.mkdir(parents=True)
        (copy / "spec.yaml").write_text(yaml.safe_dump(spec))
        (copy / "record.json").write_text(json.dumps(record | {"run": copy.name, "seed": number // 40}))
    for out in ("page.html", "figure.pdf"):
        took = timed(*DEPLOY, "report", *copies, "--target", 0.9, "--out", out, cwd=folder)
        print(f"{out} of {REPORTED_RUNS} runs: {took.seconds:.2f} s and {took.mib:.0f} MiB", flush=True)


def main(folder):
    spec = yaml.safe_load(locations.bundled("examples", "digits", "digits.yaml").read_text())
    spec["name"] = f"bench-{secrets.token_hex(3)}"
    spec["experiment"]["phases"][0] |= {"epochs": 1, "validation": "every_epoch"}
    shutil.copy(locations.bundled("examples", "digits", "digits.csv"), folder)
    with Project.build(spec, folder) as project:
        first = project.run()
        trials(project, folder)
    report(first, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
