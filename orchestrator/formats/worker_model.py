"""A model as the DC document holds it under `model_sha`."""

from dataclasses import asdict
from decimal import Decimal
from typing import Any

from orchestrator.formats import codes
from orchestrator.formats.layers import classifier_layers
from orchestrator.formats.topology import Group, Model, Optimizer, Worker


def write_model(worker: Worker, token: str) -> dict[str, Any]:
    model, group = worker.model, worker.group
    layers = classifier_layers(model.sizes)
    role = "server" if worker.is_server else "member" if group else "none"
    return {
        "modelType": str(codes.PLAIN_NETWORK),
        "modelArgs": "",
        "layersSizes": ",".join(str(layer.size) for layer in layers),
        "layerTypesList": ",".join(str(codes.LAYERS[layer.kind]) for layer in layers),
        "layers_functions": ",".join(str(layer.function_code) for layer in layers),
        "lossMethod": str(codes.LOSSES[model.loss]),
        "lossArgs": "",
        "lr": f"{Decimal(repr(model.optimizer.lr)):f}",  # stock cannot read 1e-05
        "epochs": "1",
        "optimizer": str(codes.OPTIMIZERS[model.optimizer.type]),
        "optimizerArgs": "none",
        "infraType": "0",
        "distributedSystemType": str(codes.FEDERATED_ROLES[role]),
        "distributedSystemArgs": f"SyncMaxCount={group.every}" if group else "none",
        "distributedSystemToken": token,
        "x_deploy": {"model": asdict(model), "group": asdict(group) if group else None},
    }


def read_worker(name: str, document: dict[str, Any]) -> Worker:
    model, group = document["x_deploy"]["model"], document["x_deploy"]["group"]
    parts = {"sizes": tuple(model["sizes"]), "optimizer": Optimizer(**model["optimizer"])}
    return Worker(name, Model(**model | parts), Group(**group) if group else None)
