"""The keys of a model. The docstrings are what an editor shows."""

import keyword
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.domain import codes
from orchestrator.spec.document import suggest
from orchestrator.spec.schema.fields import (
    Arguments,
    InsideOrOnHub,
    Names,
    PathOrOnHub,
    Section,
    SomeNames,
    Text,
    choose,
    listed,
    mistake,
    one_of,
    short_for,
)
from orchestrator.spec.schema.layer import Layers, LayerType, TensorShape


def check_reference(text: str) -> str:
    has_form = re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:[A-Za-z_]\w*", text, re.ASCII)
    has_keyword = any(keyword.iskeyword(part) for part in re.split("[.:]", text))
    if not has_form or has_keyword:
        raise mistake(f"'{text}' names no Python object", "write module:name, as in nets:build for build in nets.py")
    return text


def _checksum(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise mistake(f"'{text}' is not a SHA-256", "paste what sha256sum prints, or remove it")
    return text.lower()


Reference = Annotated[str, AfterValidator(check_reference)]


class ScheduleSpec(Section):
    type: Annotated[str, *one_of(["constant", "step", "exponential", "linear", "cosine"])] = "constant"
    """The shape of the decay."""
    every: float | None = Field(None, gt=0)
    """For step and exponential: the epochs in which the rate falls by `factor`."""
    factor: float | None = Field(None, gt=0, le=1)
    """For step and exponential."""
    final: float | None = Field(None, ge=0)
    """For linear and cosine: the rate at the end of the phase."""
    warmup: int = Field(0, ge=0)
    """Iterations over which the rate first rises to `lr`."""


def _without_torch_prefix(value: object) -> object:
    return value.removeprefix("torch.optim.") if isinstance(value, str) else value


OptimizerName = Annotated[str, BeforeValidator(_without_torch_prefix), *one_of(codes.OPTIMIZERS, coded=True)]


class StepKeys(Section):
    """Those that a parameter group may set for itself."""

    type: OptimizerName | None = None
    """Another optimizer for the group's parameters, which then starts from its own defaults."""
    lr: float | None = Field(None, gt=0)
    """The learning rate. For an optimizer that searches for its step, the first step that it tries."""
    weight_decay: float | None = Field(None, ge=0)
    """As in torch.optim."""
    momentum: float | None = Field(None, ge=0, lt=1)
    """For sgd, rmsprop and muon."""
    nesterov: bool | None = None
    """For sgd with momentum, and muon."""
    beta1: float | None = Field(None, ge=0, lt=1)
    """For adam and its relatives."""
    beta2: float | None = Field(None, ge=0, lt=1)
    """For adam and its relatives."""
    eps: float | None = Field(None, gt=0)
    """As in torch.optim."""
    args: Arguments | None = None
    """The other arguments of its class in torch.optim, such as alpha for rmsprop."""

    @model_validator(mode="before")
    @classmethod
    def _point_to_args(cls, value: object) -> object:
        """Those who know PyTorch write its arguments beside `lr`."""
        for key in value if isinstance(value, dict) else ():
            if key == "betas":
                raise mistake("`betas` is two keys here", "write `beta1` and `beta2`")
            if key not in cls.model_fields and any(key in each.more for each in codes.OPTIMIZERS.values()):
                raise mistake(f"`{key}` belongs under `args`", f"write args: {{{key}: ...}}")
        return value


class ParameterGroupSpec(StepKeys):
    params: SomeNames
    """Patterns for the names of its parameters, such as "*.bias"."""


class OptimizerSpec(StepKeys):
    type: OptimizerName = "adam"
    """It decides which other keys apply, and their defaults."""
    iterations: int | None = Field(None, ge=1, le=10_000)
    """Steps on each batch."""
    history: int | None = Field(None, ge=1, le=1000)
    """For quasi_newton and lbfgs."""
    method: Annotated[str, *one_of(codes.CONJUGATE_METHODS)] | None = None
    """For conjugate_gradient."""
    damping_factor: float | None = Field(None, gt=1)
    """For levenberg_marquardt."""
    schedule: Annotated[ScheduleSpec, short_for("type", ScheduleSpec)] | None = None
    """How the learning rate changes over a phase."""
    clip_range: list[float] | None = Field(None, min_length=2, max_length=2)
    """[low, high] for each number of the gradient."""
    clip_norm: float | None = Field(None, gt=0)
    """The most that the gradient's L2 norm may be."""
    param_groups: list[ParameterGroupSpec] | None = Field(None, max_length=1000)
    """Other settings for some parameters. Each goes to the first group that matches it."""


def _loss_type(text: str) -> str:
    if ":" in text:
        return check_reference(text)
    if choice := choose(text, codes.LOSSES, coded=True):
        return choice
    fix = f"{suggest(text, codes.LOSSES, '')}, or name one as module:name, such as torch.nn:HuberLoss"
    raise mistake(f"'{text}' is not supported here", fix)


class LossSpec(Section):
    type: Annotated[str, AfterValidator(_loss_type)]
    """sse, mse, normalized_se, minkowski, weighted_se, cross_entropy, or your own as module:name."""
    p: float | None = Field(None, ge=1, le=10)
    """The exponent of minkowski."""
    args: Arguments | None = None
    """Keyword arguments for your own."""


class DetectorSpec(Section):
    k: float = Field(1.7, ge=0)
    """An error this many deviations above the mean is an event."""
    alpha: float = Field(0.4, gt=0, le=1)
    """The weight of the newest error in the moving averages."""
    use_ema_only: bool = False
    """Put the threshold at half the mean error."""


OptimizerField = Annotated[OptimizerSpec, short_for("type", OptimizerSpec)]
LossField = Annotated[LossSpec, short_for("type", LossSpec)]


class ModelSpec(Section):
    type: Annotated[str, *one_of(codes.MODEL_TYPES, coded=True)] | None = None
    """nn is the layers as written. Any other type adds those before and after the hidden ones."""
    layers: Layers | None = None
    """Sizes from input to output, as in 64,32,10, or a list of mappings."""
    layer_types: Annotated[list[LayerType], BeforeValidator(listed, json_schema_input_type=Names)] | None = None
    """A type for each of the sizes."""
    functions: Names | None = None
    """A function for each of the sizes."""
    vocabulary: int | None = Field(None, ge=2, le=2**24)
    """How many token ids there are."""
    file: Text | None = None
    """A worker JSON file that holds the model. Other keys here replace its values."""
    torchscript: Text | None = None
    """A TorchScript file, instead of layers."""
    checksum: Annotated[str, AfterValidator(_checksum)] | None = None
    """The SHA-256 that the TorchScript file must have."""
    factory: Reference | None = None
    """module:function that returns a torch.nn.Module, instead of layers."""
    args: Arguments | None = None
    """The factory's keyword arguments."""
    files: list[InsideOrOnHub] | None = None
    """Files, folders and hf://OWNER/NAME that its factory or task reads. Each run saves them with the model."""
    input: TensorShape | None = None
    """The shape that your own module wants each row in, as in 1x28x28."""
    optimizer: OptimizerField | None = None
    """Defaults to adam at 0.001. Its type alone will do."""
    loss: LossField | None = None
    """Defaults to the type's own."""
    l1: float | None = Field(None, ge=0)
    """Adds this times the sum of the weights' sizes to what is minimised."""
    l2: float | None = Field(None, ge=0)
    """Adds this times the sum of the weights' squares to what is minimised."""
    epochs_per_batch: int | None = Field(None, ge=1, le=100_000)
    """Passes over each batch before the next."""
    init: Annotated[str, *one_of(codes.INITIALIZERS)] | None = None
    """How the first weights are drawn."""
    weights: PathOrOnHub | None = None
    """A safetensors file, a checkpoint, an earlier run's folder or hf://OWNER/NAME to start from."""
    task: Reference | None = None
    """module:Class that overrides any of parse, preprocess, train and predict."""
    config: Arguments | None = None
    """The task's configuration."""
    detector: DetectorSpec | None = None
    """The threshold of an ae_classifier."""
