"""The compiled files: the three JSON documents and a PyTorch module for each model."""

from orchestrator.formats.comm_map import write_conn
from orchestrator.formats.dc import write_dc
from orchestrator.formats.filenames import document_file, model_file
from orchestrator.formats.flow import Experiment, write_exp
from orchestrator.formats.layers import classifier_layers, parameter_count
from orchestrator.formats.topology import Model, Topology
from orchestrator.storage import json_bytes
from orchestrator.templating import render


def compile_files(topology: Topology, experiment: Experiment | None) -> dict[str, bytes]:
    documents = {"dc": write_dc(topology, experiment), "conn": write_conn(topology)}
    if experiment:
        documents["exp"] = write_exp(experiment)
    files = {document_file(prefix, topology.name): json_bytes(document) for prefix, document in documents.items()}
    for model in dict.fromkeys(worker.model for worker in topology.workers().values()):
        files[model_file(model.name)] = generate_module(model)
    return files


def generate_module(model: Model) -> bytes:
    layers = classifier_layers(model.sizes)
    return render("model.py.j2", model=model, layers=layers, parameters=parameter_count(model.sizes))
