"""Translate a model from Nerlnet's own words into the keys of a spec."""

import re
from collections.abc import Mapping
from typing import TypedDict

from orchestrator.domain import codes
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.model import DetectorSpec
from orchestrator.spec.schema.stock_model import StockModel, TrainParams

PENALTY = 0.001  # Nerlnet's files say whether a penalty is L1 or L2, but not how strong it is.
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


class OptimizerKeys(TypedDict, total=False):
    type: str
    momentum: float
    lr: str


class ModelKeys(TypedDict, total=False):
    """A model as a spec would spell it. Nothing is validated yet, so most numbers are still text."""

    type: str
    layers: str
    layer_types: str
    functions: str
    torchscript: str
    checksum: str
    input: str
    loss: str
    optimizer: OptimizerKeys
    epochs_per_batch: str
    l1: float
    l2: float
    init: str
    detector: dict[str, str]


def model_origins(in_spec: KeyPath, file: Document, in_file: KeyPath) -> dict[KeyPath, tuple[Document, KeyPath]]:
    """Where in `file` each key of the spec's model comes from."""
    places = {(*in_spec, key): (*in_file, *origin) for key, origin in _ORIGINS.items()}
    places[in_spec] = in_file
    places[*in_spec, "optimizer", "lr"] = (*in_file, "lr")
    return {key: (file, origin) for key, origin in places.items()}


def read_arguments(text: str) -> dict[str, str]:
    """Read `key=value,key=value`."""
    arguments = {}
    for item in text.split(","):
        key, _, value = item.partition("=")
        if value:
            arguments[key.strip()] = value.strip()
    return arguments


def read_stock_model(file: Document, path: KeyPath, stock: StockModel) -> ModelKeys:
    """Mistakes and notes are added to those of `file`."""
    framework = stock.infraType.strip().casefold()
    if framework == "torch" or (framework == "2" and stock.pt_path):
        return _read_torchscript(file, path, stock)
    if framework in ("", "0", "opennn"):
        return _read_layered(file, path, stock)
    file.report((*path, "infraType"), f"'{stock.infraType}' is not supported", "use 0 or torch")
    return {}


def _read_layered(file: Document, path: KeyPath, stock: StockModel) -> ModelKeys:
    def decode(key: str, table: Mapping[str, codes.CodeEntry], code: str) -> str:
        """The code's name in the table. An unknown code is reported, and gives a blank."""
        name = codes.name_of(table, code.strip())
        if name is None:
            choices = ", ".join(f"{codes.code_of(entry)} {choice}" for choice, entry in table.items())
            file.report((*path, key), f"'{code}' is not one of its codes", f"use {choices}")
        return name or ""

    sizes = stock.layersSizes or []
    type_codes = stock.layerTypesList or []
    function_codes = stock.layers_functions or []
    if not sizes or not len(sizes) == len(type_codes) == len(function_codes):
        cause = f"there are {len(sizes)} sizes, {len(type_codes)} layer types and {len(function_codes)} functions"
        file.report((*path, "layersSizes"), cause, "give one of each for every layer")
        return {}
    layer_types = [decode("layerTypesList", codes.LAYERS, code) for code in type_codes]
    functions = []
    for layer_type, code in zip(layer_types, function_codes, strict=True):
        if layer_type in ("flatten", ""):
            functions.append("none")
        else:
            functions.append(decode("layers_functions", codes.LAYERS[layer_type].functions, code))

    model: ModelKeys = {
        "type": decode("modelType", codes.MODEL_TYPES, stock.modelType),
        "layers": ",".join(_without_ignored_padding(file, path, size) for size in sizes),
    }
    is_perceptron = layer_types[0] == "scaling" and all(each == "dense" for each in layer_types[1:])
    if not is_perceptron or model["type"] not in ("nn", "ae_classifier"):  # Otherwise a spec infers the same types.
        model["layer_types"] = ",".join(layer_types)
    model["functions"] = ",".join(functions)
    model["loss"] = decode("lossMethod", codes.LOSSES, stock.lossMethod)
    model["optimizer"] = {"type": decode("optimizer", codes.OPTIMIZERS, stock.optimizer)}
    if stock.lr:
        model["optimizer"]["lr"] = stock.lr
    if stock.epochs.strip() not in ("", "1"):
        model["epochs_per_batch"] = stock.epochs
    model.update(_read_penalty(file, path, stock))
    if stock.optimizerArgs.strip().casefold() not in _BLANK:
        file.note((*path, "optimizerArgs"), "stock ignores this, so it is left out; `optimizer` takes arguments")
    if model["type"] == "ae_classifier":
        model.update(_read_detector(file, path, stock))
    return model


def _read_penalty(file: Document, path: KeyPath, stock: StockModel) -> ModelKeys:
    penalty = read_arguments(stock.lossArgs).get("reg", "").casefold()
    if penalty in ("l1", "l2"):
        file.note((*path, "lossArgs"), f"the file gives no strength for {penalty.upper()}, so it is {PENALTY}")
        return {"l1": PENALTY} if penalty == "l1" else {"l2": PENALTY}
    if stock.lossArgs.strip().casefold() not in _BLANK:
        file.note((*path, "lossArgs"), f"'{stock.lossArgs}' means no regularisation")
    return {}


def _read_detector(file: Document, path: KeyPath, stock: StockModel) -> ModelKeys:
    arguments = read_arguments(stock.modelArgs)
    if not arguments:
        return {}
    detector = {}
    for key, value in arguments.items():
        if key in DetectorSpec.model_fields:
            detector[key] = value
        else:
            file.note((*path, "modelArgs"), f"stock has no argument {key}, so it is left out")
    return {"detector": detector}


def _without_ignored_padding(file: Document, path: KeyPath, size: str) -> str:
    """Stock pads a conv layer only if its size says t1. A spec also pads by p, unless the size has a t."""
    is_conv = re.search(r"k\d+(x\d+){3}", size)
    has_padding = re.search(r"p[0x]*[1-9]", size)
    if is_conv and has_padding and "t" not in size:
        file.note((*path, "layersSizes"), f"stock ignores the padding in {size}, so it is read as t0")
        return size + "t0"
    return size


def _read_torchscript(file: Document, path: KeyPath, stock: StockModel) -> ModelKeys:
    parameters = stock.train_params or TrainParams()
    if not stock.pt_path:
        file.report((*path, "pt_path"), "this required key is missing", "name the TorchScript file")
    if parameters.labels_offset != "default":
        file.report((*path, "train_params", "labels_offset"), "labels must follow the features", "make it default")
    model: ModelKeys = {"type": "nn", "torchscript": stock.pt_path}
    if stock.pt_checksum.strip().casefold() not in (*_BLANK, "placeholder"):
        model["checksum"] = stock.pt_checksum.strip()
    batch_shape = [item.strip("[] ") for item in parameters.input_tensor_shape or ()]
    if row_shape := batch_shape[1:]:
        model["input"] = "x".join(row_shape)
    if parameters.optimizer.strip().casefold() == "adam":
        model["optimizer"] = {"type": "adam", "lr": parameters.lr}
    else:
        model["optimizer"] = {"type": "sgd", "momentum": 0.9, "lr": parameters.lr}
    if parameters.w_init_rand.casefold() == "true":
        model["init"] = "default"
    return model
