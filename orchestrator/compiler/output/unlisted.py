"""Recognise compiled files that have no list of checksums, as release 0.1.0 left them.

The documents say all that they were made from. So a file is ours and unchanged if compiling them again gives its bytes.
"""

import json
from dataclasses import replace
from pathlib import Path

from orchestrator.compiler.output.documents import compile_files, models_in, worker_files
from orchestrator.compiler.output.files import File
from orchestrator.compiler.output.torch_module import generate_module
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.topology import Topology
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.filenames import document_file, model_file
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.resolve.models import resolve_model
from orchestrator.spec.schema.model import ModelSpec


def recognise_unlisted(folder: Path, cluster: Cluster, topology: Topology, files: dict[str, File]) -> dict[str, str]:
    """The checksums that the files in `folder` have if nobody has changed them."""
    dc, conn, exp = (folder / document_file(prefix, topology.name) for prefix in ("dc", "conn", "exp"))
    try:
        earlier = read_topology(json.loads(dc.read_bytes()), json.loads(conn.read_bytes()))
        experiment = read_exp(json.loads(exp.read_bytes())) if exp.exists() else None
        csv_file = document_file("data", topology.name, ".csv")
        made = compile_files(_with_ports_of(topology, earlier), experiment, csv_file if csv_file in files else None)
        for model in models_in(earlier):
            if model.has_module:
                made[model_file(model.name)] = generate_module(model, "0.1.0/model.py.j2")
        made |= _worker_files(folder, cluster, experiment)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # they are someone else's documents
        return {}
    # A copy of the user's code or data can be told only while its original is the same.
    copies = {name: file.sha256 for name, file in files.items() if isinstance(file.source, Path)}
    return copies | {name: File.of(content).sha256 for name, content in made.items()}


def _with_ports_of(topology: Topology, earlier: Topology) -> Topology:
    """`earlier` with today's ports. The documents have each port only once, so cannot show an edit of it."""
    entities = {
        name: replace(entity, port=topology.entities.get(name, entity).port)
        for name, entity in earlier.entities.items()
    }
    return replace(earlier, entities=entities)


def _worker_files(folder: Path, cluster: Cluster, experiment: Experiment | None) -> dict[str, bytes]:
    scratch = cluster.document.translated({}, {})  # mistakes in these files are not the spec's
    models = {}
    written = {}
    for name in cluster.models:
        path = (folder / model_file(name, ".json")).absolute()
        if resolved := resolve_model(scratch, name, ModelSpec.model_construct(file=str(path))):
            models[name], written[name] = resolved
    return worker_files(replace(cluster, models=models, written_models=written), experiment)
