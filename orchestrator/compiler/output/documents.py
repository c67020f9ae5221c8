"""The compiled files: the three JSON documents, and a PyTorch module and a worker file for each model."""

from orchestrator.compiler.output.torch_module import generate_module
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Topology
from orchestrator.nerlnet.conn import write_conn
from orchestrator.nerlnet.dc import write_dc
from orchestrator.nerlnet.exp import write_exp
from orchestrator.nerlnet.worker_model import write_model
from orchestrator.protocol.filenames import document_file, model_file
from orchestrator.spec.cluster import Cluster
from orchestrator.storage import json_bytes


def compile_files(topology: Topology, experiment: Experiment | None, csv_file: str | None = None) -> dict[str, bytes]:
    documents: dict[str, object] = {"dc": write_dc(topology, experiment), "conn": write_conn(topology)}
    if experiment:
        documents["exp"] = write_exp(experiment, csv_file)
    files = {document_file(prefix, topology.name): json_bytes(document) for prefix, document in documents.items()}
    for model in models_in(topology):
        if model.has_module:
            files[model_file(model.name)] = generate_module(model)
    return files


def models_in(topology: Topology) -> list[Model]:
    """Each model that a worker has, once."""
    return list({worker.model.name: worker.model for worker in topology.workers().values()}.values())


def worker_files(cluster: Cluster, experiment: Experiment | None) -> dict[str, bytes]:
    """A file for each model in Nerlnet's words, with the spec's own keys under `x_deploy`."""
    files = {}
    for name, model in cluster.models.items():
        if model.has_module:
            spec_keys = cluster.written_models[name].model_dump(exclude_none=True)
            files[model_file(name, ".json")] = json_bytes({**write_model(model, experiment), "x_deploy": spec_keys})
    return files
