"""Many experiments on one running cluster."""

import json
import shutil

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


def as_if_killed(workspace, result, keeps=None):
    """A copy of a finished run, as if it had been killed in its first phase after so many checkpoints of each team.

    Without a number, it is killed after each team's middle checkpoint.
    """
    folder = shutil.copytree(result.folder, workspace.folder / "killed" / result.folder.name)
    (folder / "record.json").write_text(json.dumps(result.record | {"ok": False, "error": "killed", "phases": []}))
    for team in folder.glob("checkpoints/*/*"):
        files = sorted(team.glob("0*"))
        for later in files[len(files) // 2 + 1 if keeps is None else keeps :]:
            later.unlink()
    return folder
