"""Run folders with given validations, for the reports that compare runs."""

import itertools
import json

import yaml

from orchestrator.protocol.record import Batches, PhaseRecord, RunRecord, Validation
from orchestrator.results.record import RunResult

_numbers = itertools.count()


def saved_run(runs, spec, seed, curve, accuracy=0.5, **fields):
    """`curve` has the validation accuracy by round. A round takes `1 + seed` seconds and 1,000 bytes."""
    validations = [
        Validation(iteration=5 * n, epoch=0, round=n, bytes=1000 * n, seconds=n * (1 + seed), accuracy=y, loss=1 - y)
        for n, y in curve.items()
    ]
    common = {"complete": True, "seconds": 1, "planned": 1, "batches": Batches(1, 1)}
    phases = [
        PhaseRecord(name="train", type="training", validation={"fed": validations} if curve else {}, **common),
        PhaseRecord(name="test", type="prediction", accuracy=accuracy, loss=1 - accuracy, **common),
    ]
    folder = runs / f"20270101-{next(_numbers):06}-abcd"
    about = {"run": folder.name, "cluster": "c", "target": "local", "seed": seed, "ok": True, "seconds": 2.0}
    record = RunRecord(**{"phases": phases, **about, **fields})
    folder.mkdir(parents=True)
    (folder / "record.json").write_text(json.dumps(RunResult.of(folder, record).record))
    spec = spec | {"experiment": spec.get("experiment", {}) | {"seed": seed}}
    (folder / "spec.yaml").write_text(yaml.dump(spec, Dumper=yaml.CSafeDumper, sort_keys=False))
    return folder


def spec_with(lr=0.1, split="even", **more):
    phases = [{"name": "train", "split": split}, {"name": "test"}]
    return {"models": {"mlp": {"optimizer": {"lr": lr}}}, "experiment": {"phases": phases}, **more}
