"""Resolve the spec's models."""

import json
from dataclasses import replace
from typing import Any

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer
from orchestrator.domain.model import Detector, Foreign, Loss, Model, Optimizer, OwnTask, Schedule
from orchestrator.errors import SpecError
from orchestrator.nerlnet.worker_model import write_model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.layer_plan import LayerMistake, plan_layers
from orchestrator.spec.resolve.layer_shapes import shape_layers
from orchestrator.spec.schema.model import DetectorSpec, LossSpec, ModelSpec, OptimizerSpec, ScheduleSpec
from orchestrator.spec.schema.stock_model import StockModel
from orchestrator.spec.validation import validate
from orchestrator.spec.worker_file import model_origins, read_stock_model

DEFAULT_VOCABULARY = 10_000
_BODIES = ("layers", "torchscript", "factory")
_CONTROLS = ("schedule", "clip_range", "clip_norm")
_FOR_WEIGHTS = ("optimizer", "loss", "l1", "l2", "epochs_per_batch", "init", "detector")
_BELONG_TO = {
    "layer_types": ("layers",),
    "functions": ("layers",),
    "vocabulary": ("layers",),
    "checksum": ("torchscript",),
    "args": ("factory",),
    "input": ("torchscript", "factory"),
}


def resolve_model(document: Document, name: str, spec: ModelSpec) -> tuple[Model, ModelSpec] | None:
    """The model, and its spec with any worker file read into it. None if a mistake leaves its shape unknown."""
    path, has_vocabulary = ("models", name), spec.vocabulary is not None
    if any(
        document.damaged(*path, key)
        for key in ("type", "file", "layer_types", "functions", "vocabulary", "task", *_BODIES)
    ):
        return None
    if spec.file:
        stored = _read_file(document, path, spec.file)
        if stored is None:
            return None
        own = {key: value for key, value in spec if value is not None}
        dropped = dict.fromkeys((*_BODIES, *_BELONG_TO)) if own.keys() & _BODIES else {}
        spec = stored.model_copy(update=dropped | own | {"file": None})
    model = build_model(document, path, name, spec)
    if model and model.layers and has_vocabulary and not model.vocabulary:
        fix = "remove it, or use text_classification or an embedding layer"
        document.report((*path, "vocabulary"), "the model has no embedding, so it reads no token ids", fix)
    return (model, spec) if model else None


def build_model(document: Document, path: KeyPath, name: str, spec: ModelSpec) -> Model | None:
    spec = spec.model_copy(update={"type": "nn"}) if _is_only_task(spec) and not spec.type else spec
    if not _is_complete(document, path, spec):
        return None
    assert spec.type
    kind, foreign, vocabulary = codes.MODEL_TYPES[spec.type], None, None
    layers: tuple[Layer, ...] = ()
    if spec.torchscript or spec.factory:
        foreign = Foreign(spec.torchscript, spec.checksum, spec.factory, json.dumps(spec.args or {}), spec.input)
    elif spec.layers is not None:
        outputs = spec.layers[-1].size if kind.predicts == codes.TOKENS and spec.layers else None
        vocabulary = spec.vocabulary or outputs or DEFAULT_VOCABULARY
        if not (layers := _layers(document, path, spec, vocabulary)):
            return None
        if not any(layer.type == "embedding" for layer in layers):
            vocabulary = None
    detector = Detector(**(spec.detector or DetectorSpec()).model_dump()) if spec.type == "ae_classifier" else None
    task = OwnTask(spec.task, json.dumps(spec.config or {})) if spec.task else None
    optimizer = resolve_optimizer(document, (*path, "optimizer"), spec.optimizer or OptimizerSpec())
    model = Model(name, spec.type, layers, Loss("mse"), optimizer, spec.l1 or 0.0, spec.l2 or 0.0)
    model = replace(model, epochs_per_batch=spec.epochs_per_batch or 1, init=spec.init, vocabulary=vocabulary)
    model = replace(model, detector=detector, foreign=foreign, task=task)
    model = replace(model, loss=resolve_loss(document, (*path, "loss"), spec.loss) if spec.loss else _own_loss(model))
    check_training(document, path, model)
    if model.predicts == codes.INPUTS and layers and model.inputs != model.outputs:
        cause = f"an autoencoder gives back its input, but this takes {model.inputs} and gives {model.outputs}"
        document.report((*path, "layers"), cause, f"make the last width {model.inputs}")
        return None
    return model


def resolve_optimizer(document: Document, path: KeyPath, spec: OptimizerSpec) -> Optimizer:
    given, takes = (
        spec.model_dump(exclude_none=True, exclude={"type", *_CONTROLS}),
        codes.OPTIMIZERS[spec.type].defaults,
    )
    for key in given.keys() - takes.keys() if not document.damaged(*path, "type") else ():
        document.report((*path, key), f"{spec.type} takes no {key}", f"remove it; its arguments are {', '.join(takes)}")
    if spec.nesterov and not spec.momentum:
        document.report((*path, "nesterov"), "nesterov needs momentum", "add `momentum: 0.9`")
    for key in (key for key in _CONTROLS if getattr(spec, key) and "iterations" in takes):
        document.report((*path, key), f"{spec.type} finds its own step", "remove it, or use sgd or adam")
    if spec.clip_range and not spec.clip_range[0] < 0 < spec.clip_range[1]:
        document.report((*path, "clip_range"), "the range must reach to both sides of 0", "write one such as [-1, 1]")
    controls = {"clip_range": spec.clip_range and tuple(spec.clip_range), "clip_norm": spec.clip_norm}
    schedule = spec.schedule and _schedule(document, (*path, "schedule"), spec.schedule)
    return Optimizer.of(
        spec.type, schedule=schedule, **controls, **{key: x for key, x in given.items() if key in takes}
    )


def _schedule(document: Document, path: KeyPath, spec: ScheduleSpec) -> Schedule:
    is_periodic = spec.type in ("step", "exponential")
    for key, applies in (("every", is_periodic), ("factor", is_periodic), ("final", spec.type in ("linear", "cosine"))):
        if getattr(spec, key) is not None and not applies and not document.damaged(*path, "type"):
            document.report((*path, key), f"a {spec.type} schedule takes no {key}", "remove it, or change `type`")
    every, factor = (10, 0.1) if spec.type == "step" else (1, 0.9)
    return Schedule(spec.type, spec.every or every, spec.factor or factor, spec.final or 0.0, spec.warmup)


def resolve_loss(document: Document, path: KeyPath, spec: LossSpec) -> Loss:
    if spec.p and spec.type != "minkowski":
        document.report((*path, "p"), f"{spec.type} takes no exponent", "remove it, or use minkowski")
    return Loss(spec.type, (spec.p or codes.MINKOWSKI_EXPONENT) if spec.type == "minkowski" else None)


def check_training(document: Document, path: KeyPath, model: Model) -> None:
    loss = model.loss.type
    if model.optimizer.type == "levenberg_marquardt" and loss not in codes.SQUARED_LOSSES:
        fix = f"set `loss` to one of {', '.join(codes.SQUARED_LOSSES)}"
        document.report((*path, "optimizer"), f"levenberg_marquardt minimises squared errors, not {loss}", fix)
    if loss == "cross_entropy" and (model.head == "unscaling" or model.predicts == codes.VALUES):
        document.report((*path, "loss"), "cross_entropy is for probabilities, and this model gives values", "use mse")


def _own_loss(model: Model) -> Loss:
    gives_classes = model.predicts in (codes.CLASSES, codes.TOKENS)
    if model.predicts is None and model.layers:
        gives_classes = model.layers[-1].type == "probabilistic"
    return Loss("cross_entropy" if gives_classes and model.optimizer.type != "levenberg_marquardt" else "mse")


def _is_only_task(spec: ModelSpec) -> bool:
    return bool(spec.task) and all(getattr(spec, key) is None for key in _BODIES)


def _is_complete(document: Document, path: KeyPath, spec: ModelSpec) -> bool:
    bodies = ["task"] if _is_only_task(spec) else [key for key in _BODIES if getattr(spec, key) is not None]
    if spec.config is not None and not spec.task:
        document.report((*path, "config"), "this goes with `task`", "name one, or remove it")
    if not spec.type:
        document.report((*path, "type"), "this required key is missing", "add `type`, such as classification or nn")
    if len(bodies) != 1:
        cause = f"it has both {' and '.join(bodies[:2])}" if bodies else "it has no layers"
        document.report(path, cause, "give one of `layers`, `file`, `torchscript` and `factory`, or a `task` alone")
        return False
    for key, owners in _BELONG_TO.items():
        if getattr(spec, key) is not None and bodies[0] not in owners:
            document.report((*path, key), f"this goes with `{owners[0]}`, not `{bodies[0]}`", "remove it")
    for key in (key for key in _FOR_WEIGHTS if bodies == ["task"] and getattr(spec, key) is not None):
        fix = "remove it, and pass what the task needs in `config`"
        document.report((*path, key), "a task without layers has no weights for this to act on", fix)
    if spec.detector and spec.type != "ae_classifier" and bodies != ["task"]:
        document.report((*path, "detector"), "only an ae_classifier has one", "remove it, or change `type`")
    return spec.type is not None


def _layers(document: Document, path: KeyPath, spec: ModelSpec, vocabulary: int) -> tuple[Layer, ...]:
    written = list(spec.layers or ())
    for key, field, values in (("layer_types", "type", spec.layer_types), ("functions", "function", spec.functions)):
        if values is not None and len(values) != len(written):
            cause = f"there are {len(values)} of these for {len(written)} sizes"
            document.report((*path, key), cause, "give one for each layer, the input included")
            return ()
        for index, value in enumerate(values or ()):
            written[index] = written[index].model_copy(update={field: value})
    try:
        if not written:
            raise LayerMistake(0, "it is empty", "list the sizes from input to output, as in 64,32,10")
        return shape_layers(plan_layers(written, codes.MODEL_TYPES[str(spec.type)]), vocabulary)
    except LayerMistake as error:
        place = (*path, "layers", error.index)
        document.report(place if document.has(place) else place[:-1], error.cause, error.fix)
        return ()


def _read_file(document: Document, path: KeyPath, name: str) -> ModelSpec | None:
    if not document.resolve(name).is_file():
        document.report((*path, "file"), f"there is no file '{name}'", "paths are relative to the spec")
        return None
    try:
        file = Document(document.resolve(name))
        spec = _exact(file) or _standard(file)
    except SpecError as error:
        document.problems += error.problems
        return None
    document.problems += file.problems
    document.notes += file.notes
    return None if file.problems else spec


def _standard(file: Document) -> ModelSpec | None:
    mapping = read_stock_model(file, (), validate(file, StockModel))
    if file.problems:
        return None
    translation = file.translated(dict(mapping), model_origins((), file, ()))
    spec = validate(translation, ModelSpec)
    if not translation.problems:
        build_model(translation, (), "", spec)
    file.problems += translation.problems
    return spec


def _exact(file: Document) -> ModelSpec | None:
    """What `compile` wrote under x_deploy, unless the standard keys have been edited since."""
    mapping: Any = file.root.get("x_deploy")
    if not isinstance(mapping, dict):
        return None
    trial = file.translated(mapping, {})
    spec = validate(trial, ModelSpec)
    model = build_model(trial, (), "", spec)
    standard = {key: value for key, value in file.root.items() if key != "x_deploy"}
    if model and model.layers and not trial.problems and write_model(model) == standard:
        return spec
    if not model or model.layers:
        file.note(("x_deploy",), "this no longer matches the other keys, so only those are read")
    return None
