"""A model with nothing left unsaid: every layer, shape and argument."""

import math
from dataclasses import dataclass, replace

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer, Shape


@dataclass(frozen=True)
class RateSchedule:
    """How the learning rate changes as training goes on."""

    type: str
    every: float  # epochs
    factor: float
    final: float
    warmup: int  # iterations


@dataclass(frozen=True)
class Optimizer:
    """An argument that its type does not take is None."""

    type: str
    lr: float
    weight_decay: float | None = None
    momentum: float | None = None
    nesterov: bool | None = None
    beta1: float | None = None
    beta2: float | None = None
    eps: float | None = None
    iterations: int | None = None
    history: int | None = None
    method: str | None = None
    damping_factor: float | None = None
    schedule: RateSchedule | None = None
    clip_range: tuple[float, float] | None = None
    clip_norm: float | None = None
    arguments: str = "{}"  # more for its class in torch.optim, as JSON
    groups: tuple["Optimizer", ...] = ()  # A parameter goes to the first whose `params` match it, if any does.
    params: tuple[str, ...] = ()  # for such a group, patterns for the names of its parameters

    @property
    def uses_torch_class(self) -> bool:
        return self.type in codes.TORCH_OPTIMIZERS or self.arguments != "{}"

    @property
    def is_uniform(self) -> bool:
        """Whether all parameters may be stepped as one vector."""
        return not self.groups and not self.uses_torch_class

    @property
    def searches(self) -> bool:
        """Whether it looks at a batch more than once to find its step."""
        return self.iterations is not None

    def with_momentum_times(self, factor: float) -> "Optimizer":
        """Where momentum adds to a gradient's whole effect, the rate makes up for it."""
        if factor == 1:
            return self
        lr, momentum = self.lr, self.momentum and self.momentum * factor
        if self.momentum and momentum and self.type in ("sgd", "rmsprop"):
            lr *= (1 - momentum) / (1 - self.momentum)
        groups = tuple(each.with_momentum_times(factor) for each in self.groups)
        return replace(self, lr=lr, momentum=momentum, beta1=self.beta1 and self.beta1 * factor, groups=groups)

    @classmethod
    def of(cls, type: str) -> "Optimizer":
        """With the defaults of its type."""
        return cls(type, **codes.OPTIMIZERS[type].defaults)


@dataclass(frozen=True)
class Loss:
    type: str  # one of codes.LOSSES, or the user's module:name
    p: float | None = None  # Minkowski's exponent
    arguments: str = "{}"  # of the user's own, as JSON

    @property
    def is_own(self) -> bool:
        return ":" in self.type

    @property
    def takes_logits(self) -> bool:
        return self.type == "cross_entropy" or self.is_own

    @property
    def sums_over_rows(self) -> bool:
        """The other losses take the mean, and so do their gradients."""
        return self.type == "sse"


@dataclass(frozen=True)
class Detector:
    """How the autoencoder anomaly classifier sets its threshold."""

    k: float
    alpha: float
    use_ema_only: bool


@dataclass(frozen=True)
class Foreign:
    """The user's own module: a TorchScript file, or what a factory returns."""

    torchscript: str | None = None  # the path as the spec gives it
    checksum: str | None = None
    factory: str | None = None
    arguments: str = "{}"  # the factory's, as JSON
    input: Shape | None = None  # what a row is reshaped to


@dataclass(frozen=True)
class OwnTask:
    reference: str  # module:Class
    config: str  # as JSON


@dataclass(frozen=True)
class Model:
    name: str
    type: str
    layers: tuple[Layer, ...]  # none if it is foreign, or only a task
    loss: Loss
    optimizer: Optimizer
    l1: float = 0.0
    l2: float = 0.0
    epochs_per_batch: int = 1
    init: str | None = None
    vocabulary: int | None = None
    detector: Detector | None = None
    foreign: Foreign | None = None
    task: OwnTask | None = None

    @property
    def has_module(self) -> bool:
        return bool(self.layers or self.foreign)

    def adapted(self, loss: Loss | None, optimizer: Optimizer | None) -> "Model":
        return replace(self, loss=loss or self.loss, optimizer=optimizer or self.optimizer)

    @property
    def predicts(self) -> str | None:
        return codes.MODEL_TYPES[self.type].predicts

    @property
    def inputs(self) -> int | None:
        shape = self.foreign.input if self.foreign else self.layers and self.layers[0].input
        return math.prod(shape) if shape else None

    @property
    def outputs(self) -> int | None:
        return self.layers[-1].output[0] if self.layers else None

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def head(self) -> str:
        """What turns the last weighted layer's result into the output. Losses look at what goes into it."""
        last = next((layer for layer in reversed(self.layers) if layer.type != "bounding"), None)
        if last and (last.type == "probabilistic" or (last.type, last.function) == ("dense", "logistic")):
            return "softmax" if last.function in ("softmax", "competitive") else "logistic"
        return "unscaling" if last and last.type == "unscaling" and last.function != "none" else "none"

    @property
    def gives_logits(self) -> bool:
        """Whether its outputs, if they stand for classes, are scores around 0 and not probabilities."""
        if not self.layers:
            return self.loss.takes_logits
        last = next(layer for layer in reversed(self.layers) if layer.parameters)
        return self.head == "none" and last.function == "linear" and self.loss.takes_logits

    @property
    def has_fitted_layers(self) -> bool:
        """Whether any layer takes its numbers from the training rows."""
        return any(map(self.fitted_layer, ("scaling", "unscaling", "bounding")))

    @property
    def has_fitted_loss(self) -> bool:
        return self.has_module and self.loss.type in ("normalized_se", "weighted_se")

    @property
    def may_measure_hooks(self) -> bool:
        return bool(self.task) and (self.has_fitted_layers or self.has_fitted_loss)

    def layer(self, kind: str) -> Layer | None:
        return next((layer for layer in self.layers if layer.type == kind and layer.function != "none"), None)

    def fitted_layer(self, kind: str) -> Layer | None:
        """Its scaling, unscaling or bounding layer, if that takes its numbers from the training rows."""
        layer = self.layer(kind)
        return layer if layer and layer.function != "log" and not layer.bounds else None
