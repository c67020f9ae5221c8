"""Each feature at a usual size and at ten times that: `python -m benchmarks.features [PART]...`."""

import os
import secrets
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from PIL import Image

from benchmarks.timing import DEPLOY, run_parts, timed
from orchestrator import Project, describe_data, import_spec, locations, write_report

CHANCE = np.random.default_rng(0)
MODELS = {
    "nn": "64,32,10",
    "classification": "64,32,10",
    "image_classification": "8x8x1k3x3x1x8s1,10",
    "text_classification": "64,32,10",
    "text_generation": "64,32,17",
    "approximation": "64,32,1",
    "forecasting": "8x8,32,1",
    "auto_association": "64,16,64",
    "autoencoder": "64,16,64",
    "ae_classifier": "64,16,64",
}


def both(label, folder, arguments, call):
    """Through the command line, and through Python once it has imported what it needs. Each has an empty cache."""
    kept = os.environ.copy()
    try:
        for _ in range(2):
            os.environ["DEPLOY_CACHE"], start = tempfile.mkdtemp(dir=folder), time.perf_counter()
            call()
            seconds = time.perf_counter() - start
        os.environ["DEPLOY_CACHE"] = tempfile.mkdtemp(dir=folder)
        took = timed(*DEPLOY, *arguments, cwd=folder)
    finally:
        os.environ.clear(), os.environ.update(kept)
    print(f"{label}: {took.seconds:.2f} s and {took.mib:.0f} MiB; {seconds:.2f} s in Python", flush=True)


def spec_of(devices):
    """Every device is written out, with a client, and every tenth has a router on a ring."""
    spec = yaml.safe_load(locations.bundled("examples", "digits", "digits.yaml").read_text())
    spec["experiment"]["data"] |= {"rows": 1797, "features": 64, "classes": 10}
    routers = devices // 10
    spec["devices"] = {"hub": {"ipv4": "198.18.255.1"}} | {
        f"d{n}": {"ipv4": f"198.18.{n // 250}.{n % 250 + 1}"} for n in range(devices)
    }
    spec["routers"] = {
        f"r{n + 1}": {"device": f"d{10 * n}", "links": [f"r{(n + 1) % routers + 1}"]} for n in range(routers)
    }
    spec["clients"] = {
        f"c{n}": {"device": f"d{n}", "router": f"r{n // 10 + 1}", "workers": {f"w{n}": "mlp"}} for n in range(devices)
    }
    spec["groups"]["fed"]["members"] = [f"w{n}" for n in range(devices)]
    for phase in spec["experiment"]["phases"]:
        phase["streams"][0]["workers"] = ["fed"]
    return spec


def specs(folder):
    project, built = Project(folder), [folder / f"build/{kind}_digits.json" for kind in ("dc", "conn", "exp")]
    for devices in (100, 1000):
        project.spec.write_text(yaml.safe_dump(spec_of(devices)))
        both(f"compile, {devices} devices", folder, ["compile"], lambda: project.compile(folder / "build"))
        both(f"graph, {devices} devices", folder, ["graph", "--out", "x.svg"], lambda: project.graph(format="svg"))
        arguments = ["import", *built, "--out", "x.yaml", "--force"]
        both(f"import, {devices} devices", folder, arguments, lambda: import_spec(built, folder / "x.yaml", force=True))


def data(folder):
    for rows in (50_000, 500_000):
        table = np.column_stack([CHANCE.normal(size=(rows, 40)).round(4), CHANCE.integers(5, size=rows)])
        frame = pl.DataFrame(table).with_columns(kind="class " + pl.last().cast(pl.String)).drop("column_40")
        np.save(folder / "a.npy", table), frame.write_parquet(folder / "a.parquet")
        frame.write_csv(folder / "semicolons.csv", separator=";", decimal_comma=True, line_terminator="\r\n")
        (folder / "spaces.txt").write_bytes(pl.DataFrame(table).write_csv().replace(",", "   ").encode())
        for number in range(rows // 100):
            (folder / f"pictures/{number % 5}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(CHANCE.integers(256, size=(32, 32, 3), dtype="u1")).save(
                folder / f"pictures/{number % 5}/{number}.jpg"
            )
        for name in ("a.npy", "a.parquet", "semicolons.csv", "spaces.txt", "pictures"):
            count = rows // 100 if name == "pictures" else rows
            both(
                f"data, {count:,} rows of {name}",
                folder,
                ["data", name],
                lambda name=name: describe_data(folder / name),
            )


def training(folder):
    groups = ["fedavg", "parameter_server", "allreduce", "pipeline", "ensemble"]
    workers = {name: name for name in MODELS} | {f"{name}{n}": "classification" for name in groups for n in (1, 2)}
    spec = {
        "name": f"bench-{secrets.token_hex(3)}",
        "network": "trusted",
        "devices": {"box": {}},
        "sources": {"s": {"device": "box"}},
        "clients": {"c": {"device": "box", "workers": workers}},
        "models": {name: {"type": name, "layers": layers} for name, layers in MODELS.items()},
        "groups": {name: {"strategy": name, "members": [f"{name}1", f"{name}2"]} for name in groups},
    }
    for rows in (4000, 40_000):
        pixels = CHANCE.integers(17, size=(rows, 64))
        np.save(folder / f"{rows}.npy", np.column_stack([pixels, pixels[:, :10].argmax(axis=1)]))
    with Project.build(spec, folder) as project:
        for name in (*MODELS, *groups):
            seconds = []
            for rows in (4000, 4000, 40_000):
                streams = [{"source": "s", "workers": [name]}]
                phases = [{"name": kind, "type": kind, "streams": streams} for kind in ("training", "prediction")]
                unlabelled = {"ignore": [64], "label_columns": 0} if name == "ae_classifier" else {}
                Project.build(
                    spec | {"experiment": {"data": {"path": f"{rows}.npy", **unlabelled}, "phases": phases}}, folder
                )
                seconds.append(timed(*DEPLOY, "run", cwd=folder).seconds)
            trained = project.runs()[-1].phases[0]
            rate = trained.batches.done / trained.seconds
            print(f"run, {name}: {seconds[1]:.2f} s and {seconds[2]:.2f} s; {rate:,.0f} batches/s", flush=True)


def looking(folder):
    shutil.copy(locations.bundled("examples", "digits", "digits.csv"), folder)
    for count in (5, 50):
        spec = yaml.safe_load(locations.bundled("examples", "digits", "digits.yaml").read_text())
        names = [f"w{n}" for n in range(count)]
        spec["clients"] = {"c": {"device": "edge1", "router": "r2", "workers": dict.fromkeys(names, "mlp")}}
        spec["name"], spec["groups"]["fed"]["members"] = f"bench-{secrets.token_hex(3)}", names
        for phase in spec["experiment"]["phases"]:
            phase["streams"][0]["workers"] = ["fed"]
        with Project.build(spec, folder) as project:
            result = project.run()
            both(f"report, {count} workers", folder, ["report"], lambda result=result: write_report([result]))
            for log in locations.home("local", spec["name"]).glob("*/entities/*/log"):
                log.write_text("2027-01-01T00:00:00.000Z a line of a log\n" * 400 * count)
            arguments, lines = ["logs", "-n", "100000"], 6 * 400 * count
            both(f"logs, {lines:,} lines", folder, arguments, lambda: list(project.logs(lines=100_000)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_parts(specs, data, training, looking, make_arguments=lambda: [Path(tempfile.mkdtemp(dir=scratch))])
