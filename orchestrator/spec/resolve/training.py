"""Resolve how a model is trained: its optimizer and its loss. Mistakes are added to the document's."""

from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer
from orchestrator.domain.model import Loss, Model, Optimizer, RateSchedule
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.model import LossSpec, OptimizerSpec, ScheduleSpec

_STEP_CONTROLS = ("schedule", "clip_range", "clip_norm")


def resolve_optimizer(document: Document, path: KeyPath, spec: OptimizerSpec) -> Optimizer:
    given = spec.model_dump(exclude_none=True, exclude={"type", *_STEP_CONTROLS})
    takes = codes.OPTIMIZERS[spec.type].defaults
    if not document.damaged(*path, "type"):
        for key in given.keys() - takes.keys():
            fix = f"remove it; its arguments are {', '.join(takes)}"
            document.report((*path, key), f"{spec.type} takes no {key}", fix)
    if spec.nesterov and not spec.momentum:
        document.report((*path, "nesterov"), "nesterov needs momentum", "add `momentum: 0.9`")
    searches_for_step = "iterations" in takes
    for key in _STEP_CONTROLS:
        if searches_for_step and getattr(spec, key):
            document.report((*path, key), f"{spec.type} finds its own step", "remove it, or use sgd or adam")
    clip_range = None
    if spec.clip_range:
        low, high = spec.clip_range
        clip_range = (low, high)
        if not low < 0 < high:
            cause = "the range must reach to both sides of 0"
            document.report((*path, "clip_range"), cause, "write one such as [-1, 1]")
    schedule = _resolve_schedule(document, (*path, "schedule"), spec.schedule) if spec.schedule else None
    arguments = {key: value for key, value in given.items() if key in takes}
    defaults = Optimizer.of(spec.type)
    return replace(defaults, schedule=schedule, clip_range=clip_range, clip_norm=spec.clip_norm, **arguments)


def _resolve_schedule(document: Document, path: KeyPath, spec: ScheduleSpec) -> RateSchedule:
    is_periodic = spec.type in ("step", "exponential")
    applies = {"every": is_periodic, "factor": is_periodic, "final": spec.type in ("linear", "cosine")}
    for key in applies:
        if getattr(spec, key) is not None and not applies[key] and not document.damaged(*path, "type"):
            document.report((*path, key), f"a {spec.type} schedule takes no {key}", "remove it, or change `type`")
    return RateSchedule(
        type=spec.type,
        every=spec.every or (10 if spec.type == "step" else 1),
        factor=spec.factor or (0.1 if spec.type == "step" else 0.9),
        final=spec.final or 0.0,
        warmup=spec.warmup,
    )


def resolve_loss(document: Document, path: KeyPath, spec: LossSpec) -> Loss:
    if spec.type == "minkowski":
        return Loss(spec.type, p=spec.p or codes.MINKOWSKI_EXPONENT)
    if spec.p:
        document.report((*path, "p"), f"{spec.type} takes no exponent", "remove it, or use minkowski")
    return Loss(spec.type)


def default_loss(model_type: str, layers: tuple[Layer, ...], optimizer: Optimizer) -> Loss:
    predicts = codes.MODEL_TYPES[model_type].predicts
    if predicts is None and layers:
        gives_classes = layers[-1].type == "probabilistic"
    else:
        gives_classes = predicts in (codes.CLASSES, codes.TOKENS)
    if gives_classes and optimizer.type != "levenberg_marquardt":
        return Loss("cross_entropy")
    return Loss("mse")


def check_training(document: Document, path: KeyPath, model: Model) -> None:
    loss = model.loss.type
    if model.optimizer.type == "levenberg_marquardt" and loss not in codes.SQUARED_LOSSES:
        fix = f"set `loss` to one of {', '.join(codes.SQUARED_LOSSES)}"
        document.report((*path, "optimizer"), f"levenberg_marquardt minimises squared errors, not {loss}", fix)
    if loss == "cross_entropy" and (model.head == "unscaling" or model.predicts == codes.VALUES):
        document.report((*path, "loss"), "cross_entropy is for probabilities, and this model gives values", "use mse")
