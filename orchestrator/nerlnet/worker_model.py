"""A model as a stand-alone worker file holds it, and the DC document under `model_sha`."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from orchestrator.domain import codes
from orchestrator.domain.codec import from_json, to_json
from orchestrator.domain.layers import write_sizes
from orchestrator.domain.model import Foreign, Model
from orchestrator.domain.topology import Group, Worker
from orchestrator.nerlnet.documents import ModelExtras, as_document

if TYPE_CHECKING:  # Every entity reads the topology as it starts, and a router has no use for an experiment.
    from orchestrator.domain.experiment import Experiment

ALONE = {"distributedSystemType": "0", "distributedSystemArgs": "none", "distributedSystemToken": "none"}


def plain_number(value: float) -> str:
    """Stock cannot read 1e-05."""
    return f"{Decimal(repr(value)):f}"


def write_model(model: Model, experiment: Experiment | None = None) -> dict[str, object]:
    """The standard keys, for a worker in no group."""
    if not model.layers:
        return _write_foreign(model, experiment) | ALONE
    layers, detector = model.layers, model.detector
    return {
        "modelType": str(codes.MODEL_TYPES[model.type].written_as),
        "modelArgs": (
            f"k={plain_number(detector.k)},alpha={plain_number(detector.alpha)},use_ema_only={detector.use_ema_only:d}"
            if detector
            else ""
        ),
        "layersSizes": write_sizes(layers),
        "layerTypesList": ",".join(str(codes.LAYERS[layer.type].code) for layer in layers),
        "layers_functions": ",".join(str(codes.LAYERS[layer.type].functions[layer.function]) for layer in layers),
        "lossMethod": str(codes.LOSSES["mse" if model.loss.is_own else model.loss.type]),
        "lossArgs": "reg=L2" if model.l2 else "reg=L1" if model.l1 else "",
        "lr": plain_number(model.optimizer.lr),
        "epochs": str(model.epochs_per_batch),
        "optimizer": str(codes.OPTIMIZERS[model.optimizer.type].code),
        "optimizerArgs": "none",
        "infraType": "0",
        **ALONE,
    }


def _write_foreign(model: Model, experiment: Experiment | None) -> dict[str, object]:
    foreign = model.foreign or Foreign()
    parameters = {
        "lr": plain_number(model.optimizer.lr),
        "epochs": str(model.epochs_per_batch),
        "optimizer": "adam" if model.optimizer.type.startswith("adam") else "sgd",
        "labels_offset": "default",
        "w_init_rand": str(model.init is not None),
    }
    if experiment:
        rows, shape = experiment.batch_size, foreign.input or (experiment.data.features,)
        # As text, since stock takes an array of small numbers for characters.
        parameters["batch_size"] = str(rows)
        parameters["input_tensor_shape"] = f"[{','.join(map(str, (rows, *shape)))}]"
        parameters["labels_shape"] = f"[{rows},{len(experiment.data.label_names)}]"
    return {
        "infraType": "torch",
        "pt_path": foreign.torchscript or "",
        "pt_format": "torchscript",
        "pt_checksum": foreign.checksum or "none",
        "train_params": parameters,
    }


def stock_role(worker: Worker) -> str:
    """Stock has one server for a group, and no group without one but tiles."""
    group = worker.group
    if not group or group.is_direct or worker.name in group.servers[1:]:
        return "none"
    return "tiles" if group.votes else "server" if worker.is_server else "member"


def write_worker(worker: Worker, token: str, experiment: Experiment | None) -> dict[str, object]:
    document = write_model(worker.model, experiment)
    group = worker.group
    if group and (role := stock_role(worker)) != "none":
        document["distributedSystemType"] = str(codes.SYSTEMS[role])
        document["distributedSystemArgs"] = "none" if group.votes else f"SyncMaxCount={group.every}"
        document["distributedSystemToken"] = token
    return document | {"x_deploy": {"model": to_json(worker.model), "group": to_json(group)}}


def read_worker(document: dict[str, object]) -> tuple[Model, Group | None]:
    extras = as_document(ModelExtras, document["x_deploy"])
    return from_json(Model, extras["model"]), from_json(Group, extras["group"])
