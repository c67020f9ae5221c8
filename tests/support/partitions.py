"""Compile a federated phase on a small table, and read the partition that a run of it would save."""

import json

import numpy as np

from orchestrator.compiler.build import check
from orchestrator.datasets.cutting import Cutter
from orchestrator.runs.partition_files import partition_files
from orchestrator.runs.pieces import Pieces
from orchestrator.spec.load import load_cluster
from testbed.partitions import shares
from tests.support.experiments import plan_experiment, stream, table

ONE_SOURCE = [stream("s1", "fed")]
PAIRED = [{"source": "s", "workers": "w", "paired": True}]


def numbered(labels):
    """A table whose first feature is the row's number."""
    return table(np.arange(len(labels)), np.arange(len(labels)) % 7, labels)


def federation(members=4, classes=3, **group):
    return {
        "name": "parts",
        "devices": {"hub": {}, "edge": {"count": members}},
        "sources": {"s": {"device": "edge"}},
        "clients": {"c": {"device": "edge", "workers": {"w": "m"}}},
        "models": {"m": {"type": "classification", "layers": [2, classes]}},
        "groups": {"fed": {"strategy": "fedavg", "members": "w", **group}},
    }


def compiled(workspace, *phases, data=None, **settings):
    """A phase has two rounds from one source, unless it says otherwise."""
    usual = {"streams": ONE_SOURCE, "rounds": 2}
    phases = [{key: x for key, x in (usual | each).items() if x is not None} for each in phases]
    plan_experiment(workspace, *phases, data={"path": "rows.csv"} | (data or {}), **settings)
    return check(load_cluster(workspace.path), needs_data=True)


def streamed(checked, key):
    """The numbers of the rows in a piece, by their first feature."""
    piece = Pieces(checked, checked.experiment).by_key[key]
    content = b"".join(Cutter(piece.feed.dataset, piece.seed).content(piece.cut))
    return np.frombuffer(content, "<f4")[::3].astype(int).tolist()


def saved(workspace, checked, phase="p0", group="fed"):
    """Each participant's trained rows, its held-out rows, and the summary."""
    for name, file in partition_files(checked).items():
        path = workspace.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.source)
    summary = json.loads((workspace.folder / "partitions" / phase / f"{group}.json").read_bytes())
    return shares(workspace.folder, phase, group), shares(workspace.folder, phase, group, held_out=True), summary
