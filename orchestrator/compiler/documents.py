"""The compiled files: the three JSON documents, and a PyTorch module and a worker file for each model."""

from orchestrator.compiler.module import generate_module
from orchestrator.domain.experiment import Experiment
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
    for model in {worker.model.name: worker.model for worker in topology.workers().values()}.values():
        if model.has_module:
            files[model_file(model.name)] = generate_module(model)
    return files


def worker_files(cluster: Cluster, experiment: Experiment | None) -> dict[str, bytes]:
    return {
        model_file(name, ".json"): json_bytes(
            write_model(model, experiment) | {"x_deploy": cluster.written_models[name].model_dump(exclude_none=True)}
        )
        for name, model in cluster.models.items()
        if model.has_module
    }
