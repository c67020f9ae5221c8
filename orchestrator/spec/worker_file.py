"""Read a model in Nerlnet's own words, from a worker file or a DC document, into the keys of a spec."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict

from orchestrator.domain import codes
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.fields import Names, Section
from orchestrator.spec.schema.model import DetectorSpec

PENALTY = 0.001  # the files say which kind, but not how strong
_BLANK = ("", "none")
_ORIGINS = {
    "type": ("modelType",),
    "layers": ("layersSizes",),
    "layer_types": ("layerTypesList",),
    "functions": ("layers_functions",),
    "loss": ("lossMethod",),
    "optimizer": ("optimizer",),
    "epochs_per_batch": ("epochs",),
    "detector": ("modelArgs",),
    "torchscript": ("pt_path",),
    "checksum": ("pt_checksum",),
    "input": ("train_params", "input_tensor_shape"),
}


class StockSection(Section):
    """Stock ignores unknown keys, and its planner adds some as comments."""

    model_config = ConfigDict(extra="ignore")


class TrainParams(StockSection):
    lr: str = "0.001"
    optimizer: str = "sgd"
    input_tensor_shape: Names | None = None
    labels_offset: str = "default"
    w_init_rand: str = "False"


class StockModel(StockSection):
    modelType: str = ""
    modelArgs: str = ""
    layersSizes: Names | None = None
    layerTypesList: Names | None = None
    layers_functions: Names | None = None
    lossMethod: str = ""
    lossArgs: str = ""
    lr: str = ""
    epochs: str = "1"
    optimizer: str = ""
    optimizerArgs: str = ""
    infraType: str = "0"
    distributedSystemType: str = "0"
    distributedSystemArgs: str = ""
    distributedSystemToken: str = ""
    pt_path: str = ""
    pt_checksum: str = ""
    train_params: TrainParams | None = None

    @staticmethod
    def origins(in_spec: KeyPath, file: Document, in_file: KeyPath) -> dict[KeyPath, tuple[Document, KeyPath]]:
        """Where each key of the spec's model comes from."""
        places = {(*in_spec, key): (*in_file, *origin) for key, origin in _ORIGINS.items()}
        places |= {in_spec: in_file, (*in_spec, "optimizer", "lr"): (*in_file, "lr")}
        return {key: (file, origin) for key, origin in places.items()}


def read_arguments(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in text.split(",")) if value}


def read_stock_model(file: Document, path: KeyPath, stock: StockModel) -> dict[str, Any]:
    """Mistakes and notes are added to those of `file`."""
    infra = stock.infraType.strip().casefold()
    if infra == "torch" or (infra == "2" and stock.pt_path):
        return _read_torch(file, path, stock)
    if infra not in ("", "0", "opennn"):
        file.report((*path, "infraType"), f"'{stock.infraType}' is not supported", "use 0 or torch")
        return {}

    def named(key: str, table: Mapping[str, Any], code: str) -> str:
        name = codes.name_of(table, code.strip())
        if name is None:
            choices = (f"{codes.code_of(entry)} {name}" for name, entry in table.items())
            file.report((*path, key), f"'{code}' is not one of its codes", f"use {', '.join(choices)}")
        return name or ""

    sizes, types, functions = stock.layersSizes or [], stock.layerTypesList or [], stock.layers_functions or []
    if not sizes or not len(sizes) == len(types) == len(functions):
        cause = f"there are {len(sizes)} sizes, {len(types)} layer types and {len(functions)} functions"
        file.report((*path, "layersSizes"), cause, "give one of each for every layer")
        return {}
    types = [named("layerTypesList", codes.LAYERS, code) for code in types]
    functions = [
        "none" if kind in ("flatten", "") else named("layers_functions", codes.LAYERS[kind].functions, code)
        for kind, code in zip(types, functions, strict=True)
    ]
    model: dict[str, Any] = {"type": named("modelType", codes.MODEL_TYPES, stock.modelType)}
    model["layers"] = ",".join(_without_ignored_padding(file, path, size) for size in sizes)
    if types != ["scaling", *["dense"] * (len(types) - 1)] or model["type"] not in ("nn", "ae_classifier"):
        model["layer_types"] = ",".join(types)
    model |= {"functions": ",".join(functions), "loss": named("lossMethod", codes.LOSSES, stock.lossMethod)}
    model["optimizer"] = {"type": named("optimizer", codes.OPTIMIZERS, stock.optimizer)}
    model["optimizer"] |= {"lr": stock.lr} if stock.lr else {}
    return model | _read_extras(file, path, stock, model["type"])


def _read_extras(file: Document, path: KeyPath, stock: StockModel, kind: str) -> dict[str, Any]:
    extras: dict[str, Any] = {} if stock.epochs.strip() in ("", "1") else {"epochs_per_batch": stock.epochs}
    if (penalty := read_arguments(stock.lossArgs).get("reg", "").casefold()) in ("l1", "l2"):
        extras[penalty] = PENALTY
        file.note((*path, "lossArgs"), f"the file gives no strength for {penalty.upper()}, so it is {PENALTY}")
    elif stock.lossArgs.strip().casefold() not in _BLANK:
        file.note((*path, "lossArgs"), f"'{stock.lossArgs}' means no regularisation")
    if stock.optimizerArgs.strip().casefold() not in _BLANK:
        file.note((*path, "optimizerArgs"), "stock ignores this, so it is left out; `optimizer` takes arguments")
    if kind == "ae_classifier" and (arguments := read_arguments(stock.modelArgs)):
        extras["detector"] = {key: value for key, value in arguments.items() if key in DetectorSpec.model_fields}
        for key in arguments.keys() - extras["detector"].keys():
            file.note((*path, "modelArgs"), f"stock has no argument {key}, so it is left out")
    return extras


def _without_ignored_padding(file: Document, path: KeyPath, size: str) -> str:
    """Stock pads only for t1. In a spec, p counts unless there is a t."""
    if re.search(r"k\d+(x\d+){3}", size) and re.search(r"p[0x]*[1-9]", size) and "t" not in size:
        file.note((*path, "layersSizes"), f"stock ignores the padding in {size}, so it is read as t0")
        return size + "t0"
    return size


def _read_torch(file: Document, path: KeyPath, stock: StockModel) -> dict[str, Any]:
    parameters = stock.train_params or TrainParams()
    if not stock.pt_path:
        file.report((*path, "pt_path"), "this required key is missing", "name the TorchScript file")
    if parameters.labels_offset != "default":
        file.report((*path, "train_params", "labels_offset"), "labels must follow the features", "make it default")
    model: dict[str, Any] = {"type": "nn", "torchscript": stock.pt_path}
    if stock.pt_checksum.strip().casefold() not in (*_BLANK, "placeholder"):
        model["checksum"] = stock.pt_checksum.strip()
    if len(shape := [item.strip("[] ") for item in parameters.input_tensor_shape or ()]) > 1:
        model["input"] = "x".join(shape[1:])
    is_adam = parameters.optimizer.strip().casefold() == "adam"
    model["optimizer"] = {"type": "adam"} if is_adam else {"type": "sgd", "momentum": 0.9}
    model["optimizer"]["lr"] = parameters.lr
    return model | ({"init": "default"} if parameters.w_init_rand.casefold() == "true" else {})
