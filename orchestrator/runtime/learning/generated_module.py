"""The parts of the `Model` class that templates/model.py.j2 writes."""

from typing import Protocol, cast

from torch import Tensor, nn


class GeneratedModule(Protocol):
    body: nn.Module  # The loss looks at its output.
    head: nn.Module  # It turns the body's output into the model's, as a softmax does.

    def classify(self, outputs: Tensor) -> Tensor:
        """Each row's class index. Only a model that can have classes has it."""

    def detector(self, errors: Tensor) -> Tensor:
        """1 for each row whose error is an anomaly. Only an anomaly detector has it."""


class Unscaling(Protocol):
    def invert(self, values: Tensor) -> Tensor:
        """From values as the data has them to values as the body gives them."""


def parts_of(module: nn.Module) -> GeneratedModule:
    """The class is written for each model, so no type checker can read it."""
    return cast(GeneratedModule, module)


def unscaling_of(module: nn.Module) -> Unscaling:
    """Only for a model whose `head` is "unscaling"."""
    return cast(Unscaling, parts_of(module).head.unscale)


def own_module(module: nn.Module) -> nn.Module | None:
    """The user's own module, if the generated one is a wrapper around it."""
    own = getattr(parts_of(module).body, "net", None)
    return own if isinstance(own, nn.Module) else None
