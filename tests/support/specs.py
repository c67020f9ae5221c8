"""Compiling experiments on small tables, without a cluster."""

import numpy as np

from orchestrator.compiler.build import check
from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.spec.load import load_cluster
from tests.support.experiments import one_device, plan_experiment, stream


def checked(workspace, model, data, *phases, **more):
    """A phase feeds the worker `m` from the source `s1`, unless it says otherwise."""
    models = model if "m" in model else {"m": model}
    workspace.spec = one_device("tables", models, **more)
    plan_experiment(workspace, *({"streams": [stream("s1", "m")]} | each for each in phases), data=data)
    return check(load_cluster(workspace.path), needs_data=True)


def scoring(data, **more):
    return {"type": "prediction", "data": data, **more}


def rows_of(compiled, index=-1):
    """What the workers of a phase get, in the order of the file."""
    phase = compiled.experiment.phases[index]
    dataset = compiled.feeds[phase.name, phase.streams[0].source]
    content = b"".join(Cutter(dataset, 0).content(Cut(phase.data, 0, dataset.rows, False)))
    return np.frombuffer(content, "<f4").reshape(dataset.rows, -1).tolist()


def resolve(workspace, model):
    cluster = load_cluster(workspace.save({"name": "n", "devices": {"box": {}}, "models": {"m": model}}).path)
    cluster.raise_problems()
    return cluster.models["m"]
