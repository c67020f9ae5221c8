"""Resolve how a model is trained: its optimizer and its loss. Mistakes are added to the document's."""

import json
from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer
from orchestrator.domain.model import Loss, Model, Optimizer, RateSchedule
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.model import LossSpec, OptimizerSpec, ParameterGroupSpec, ScheduleSpec, StepKeys

_STEP_CONTROLS = ("schedule", "clip_range", "clip_norm")


def resolve_optimizer(document: Document, path: KeyPath, spec: OptimizerSpec) -> Optimizer:
    optimizer = _with_keys(document, path, spec, Optimizer.of(spec.type))
    for key in (*_STEP_CONTROLS, "param_groups"):
        if optimizer.searches and getattr(spec, key):
            document.report((*path, key), f"{spec.type} finds its own step", "remove it, or use sgd or adam")
    groups = tuple(
        _resolve_group(document, place, group, optimizer)
        for place, group in document.items((*path, "param_groups"), spec.param_groups or [])
    )
    if spec.schedule and any(each.type == "rprop" for each in (optimizer, *groups)):
        document.report((*path, "schedule"), "rprop takes only its first step from `lr`", "remove it")
    clip_range = None
    if spec.clip_range:
        low, high = spec.clip_range
        clip_range = (low, high)
        if not low < 0 < high:
            cause = "the range must reach to both sides of 0"
            document.report((*path, "clip_range"), cause, "write one such as [-1, 1]")
    schedule = _resolve_schedule(document, (*path, "schedule"), spec.schedule) if spec.schedule else None
    return replace(optimizer, schedule=schedule, clip_range=clip_range, clip_norm=spec.clip_norm, groups=groups)


def _resolve_group(document: Document, path: KeyPath, spec: ParameterGroupSpec, rest: Optimizer) -> Optimizer:
    base = Optimizer.of(spec.type) if spec.type and spec.type != rest.type else rest
    if base.searches and not rest.searches:
        document.report((*path, "type"), f"{base.type} searches over all parameters at once", "use another")
    return replace(_with_keys(document, path, spec, base), params=tuple(spec.params))


def _with_keys(document: Document, path: KeyPath, spec: StepKeys, base: Optimizer) -> Optimizer:
    given = spec.model_dump(exclude_none=True, exclude={"type", "args", "params", "param_groups", *_STEP_CONTROLS})
    kind, own = codes.OPTIMIZERS[base.type], spec.args or {}
    if not document.damaged(*path, "type"):
        fix = f"remove it; its arguments are {', '.join(kind.defaults)}"
        fix += f", and under `args` {', '.join(kind.more)}" if kind.more else ""
        for key in given.keys() - kind.defaults.keys():
            document.report((*path, key), f"{base.type} takes no {key}", fix)
        for key in own.keys() - kind.more:
            document.report((*path, "args", key), f"{base.type} takes no {key} under `args`", fix)
    optimizer = replace(base, **{key: value for key, value in given.items() if key in kind.defaults})
    if optimizer.type == "sgd" and optimizer.nesterov and not optimizer.momentum:
        document.report((*path, "nesterov"), "nesterov needs momentum", "add `momentum: 0.9`")
    return replace(optimizer, arguments=json.dumps(json.loads(base.arguments) | own, sort_keys=True))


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
    arguments = spec.args or {}
    if arguments and ":" not in spec.type:
        document.report((*path, "args"), f"{spec.type} takes none", "remove it, or name a loss as module:name")
    if arguments.get("reduction", "mean") not in ("mean", "batchmean"):
        cause = "members' gradients and reported losses are weighed as means over the rows"
        document.report((*path, "args", "reduction"), cause, "remove it")
    if spec.type == "minkowski":
        return Loss(spec.type, p=spec.p or codes.MINKOWSKI_EXPONENT)
    if spec.p:
        document.report((*path, "p"), f"{spec.type} takes no exponent", "remove it, or use minkowski")
    return Loss(spec.type, arguments=json.dumps(arguments, sort_keys=True))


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
