"""Build a model from its keys."""

import json

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer
from orchestrator.domain.model import Detector, Foreign, Model, OwnTask
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.layer_plan import LayerMistake, plan_layers
from orchestrator.spec.resolve.layer_shapes import shape_layers
from orchestrator.spec.resolve.training import check_training, default_loss, resolve_loss, resolve_optimizer
from orchestrator.spec.schema.model import DetectorSpec, ModelSpec, OptimizerSpec

DEFAULT_VOCABULARY = 10_000
# A model has one of these keys, which says what its PyTorch module is. Only a task may go without.
MODULE_KEYS = ("layers", "torchscript", "factory")
# The keys that mean something only beside certain ones of those.
DEPENDENT_KEYS = {
    "layer_types": ("layers",),
    "functions": ("layers",),
    "vocabulary": ("layers",),
    "checksum": ("torchscript",),
    "args": ("factory",),
    "input": ("torchscript", "factory"),
}
_KEYS_FOR_WEIGHTS = ("optimizer", "loss", "l1", "l2", "epochs_per_batch", "init", "detector")


def build_model(document: Document, path: KeyPath, name: str, spec: ModelSpec) -> Model | None:
    """None if a mistake leaves its shape unknown. Mistakes are added to the document's."""
    if _is_only_task(spec) and not spec.type:
        spec = spec.model_copy(update={"type": "nn"})
    if not _check_keys(document, path, spec):
        return None
    assert spec.type
    foreign = None
    layers: tuple[Layer, ...] = ()
    if spec.torchscript or spec.factory:
        foreign = Foreign(spec.torchscript, spec.checksum, spec.factory, json.dumps(spec.args or {}), spec.input)
    elif spec.layers is not None:
        layers = _build_layers(document, path, spec, codes.MODEL_TYPES[spec.type])
        if not layers:
            return None
    has_embedding = any(layer.type == "embedding" for layer in layers)
    optimizer = resolve_optimizer(document, (*path, "optimizer"), spec.optimizer or OptimizerSpec())
    if spec.loss:
        loss = resolve_loss(document, (*path, "loss"), spec.loss)
    else:
        loss = default_loss(spec.type, layers, optimizer)
    model = Model(
        name=name,
        type=spec.type,
        layers=layers,
        loss=loss,
        optimizer=optimizer,
        l1=spec.l1 or 0.0,
        l2=spec.l2 or 0.0,
        epochs_per_batch=spec.epochs_per_batch or 1,
        init=spec.init,
        vocabulary=_vocabulary(spec, codes.MODEL_TYPES[spec.type]) if has_embedding else None,
        detector=_detector(spec.detector or DetectorSpec()) if spec.type == "ae_classifier" else None,
        foreign=foreign,
        task=OwnTask(spec.task, json.dumps(spec.config or {})) if spec.task else None,
    )
    check_training(document, path, model)
    if model.predicts == codes.INPUTS and layers and model.inputs != model.outputs:
        cause = f"an autoencoder gives back its input, but this takes {model.inputs} and gives {model.outputs}"
        document.report((*path, "layers"), cause, f"make the last width {model.inputs}")
        return None
    return model


def _detector(spec: DetectorSpec) -> Detector:
    return Detector(spec.k, spec.alpha, spec.use_ema_only)


def _vocabulary(spec: ModelSpec, model_type: codes.ModelType) -> int:
    if spec.vocabulary:
        return spec.vocabulary
    if model_type.predicts == codes.TOKENS and spec.layers:  # It has an output for each token.
        return spec.layers[-1].size or DEFAULT_VOCABULARY
    return DEFAULT_VOCABULARY


def _is_only_task(spec: ModelSpec) -> bool:
    return bool(spec.task) and all(getattr(spec, key) is None for key in MODULE_KEYS)


def _check_keys(document: Document, path: KeyPath, spec: ModelSpec) -> bool:
    """Report the keys that are missing or do not go together. Returns whether a model can be built even so."""
    if spec.config is not None and not spec.task:
        document.report((*path, "config"), "this goes with `task`", "name one, or remove it")
    if spec.files and not (spec.factory or spec.task):
        document.report((*path, "files"), "only a `factory` or a `task` reads them", "remove it, or use `weights`")
    if not spec.type:
        document.report((*path, "type"), "this required key is missing", "add `type`, such as classification or nn")
    is_only_task = _is_only_task(spec)
    given = ["task"] if is_only_task else [key for key in MODULE_KEYS if getattr(spec, key) is not None]
    if len(given) != 1:
        cause = f"it has both {given[0]} and {given[1]}" if given else "it has no layers"
        document.report(path, cause, "give one of `layers`, `file`, `torchscript` and `factory`, or a `task` alone")
        return False
    [main_key] = given
    for key, goes_with in DEPENDENT_KEYS.items():
        if getattr(spec, key) is not None and main_key not in goes_with:
            document.report((*path, key), f"this goes with `{goes_with[0]}`, not `{main_key}`", "remove it")
    if is_only_task:
        for key in _KEYS_FOR_WEIGHTS:
            if getattr(spec, key) is not None:
                fix = "remove it, and pass what the task needs in `config`"
                document.report((*path, key), "a task without layers has no weights for this to act on", fix)
    elif spec.detector and spec.type != "ae_classifier":
        document.report((*path, "detector"), "only an ae_classifier has one", "remove it, or change `type`")
    return spec.type is not None


def _build_layers(document: Document, path: KeyPath, spec: ModelSpec, model_type: codes.ModelType) -> tuple[Layer, ...]:
    """Empty after a mistake."""
    written = list(spec.layers or ())
    for key, field, values in (("layer_types", "type", spec.layer_types), ("functions", "function", spec.functions)):
        if values is None:
            continue
        if len(values) != len(written):
            cause = f"there are {len(values)} of these for {len(written)} sizes"
            document.report((*path, key), cause, "give one for each layer, the input included")
            return ()
        written = [layer.model_copy(update={field: value}) for layer, value in zip(written, values, strict=True)]
    try:
        if not written:
            raise LayerMistake(0, "it is empty", "list the sizes from input to output, as in 64,32,10")
        return shape_layers(plan_layers(written, model_type), _vocabulary(spec, model_type))
    except LayerMistake as error:
        place: KeyPath = (*path, "layers", error.index)
        if not document.has(place):  # The layers are written as one string.
            place = (*path, "layers")
        document.report(place, error.cause, error.fix)
        return ()
