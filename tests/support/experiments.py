"""Many experiments on one running cluster."""

import numpy as np

from tests.support.workspace import Workspace


def running(tmp_path_factory, spec, files=None):
    """The body of a fixture."""
    workspace = Workspace(tmp_path_factory.mktemp("shared") / "project").with_digits(spec)
    for name, content in (files or {}).items():
        workspace.write(name, content)
    try:
        workspace.project().up()
        yield workspace
    finally:
        workspace.clean_up()


def one_device(name, models, workers=None, **more):
    """Unless `workers` says otherwise, each model has a worker of its own name."""
    return {
        "name": name,
        "devices": {"box": {}},
        "sources": {"s1": {"device": "box"}, "s2": {"device": "box"}},
        "clients": {"c": {"device": "box", "workers": workers or {model: model for model in models}}},
        "models": models,
        **more,
    }


def plan_experiment(workspace, *phases, data=None, **settings):
    workspace.spec["experiment"] = {"data": {"path": "digits.csv"} | (data or {}), **settings}
    workspace.spec["experiment"]["phases"] = [
        {"name": f"p{n}", "type": "training"} | each for n, each in enumerate(phases)
    ]
    return workspace.save()


def experiment(workspace, *phases, **settings):
    return plan_experiment(workspace, *phases, **settings).project().run()


def stream(source, *workers, **more):
    return {"source": source, "workers": list(workers), **more}


def table(*columns):
    return "".join(",".join(f"{value:.7g}" for value in row) + "\n" for row in np.column_stack(columns))


def counts(part):
    assert part["batches"]["lost"] == 0 and part["batches"]["sent"] == part["batches"]["done"]
    return part["batches"]["done"]
