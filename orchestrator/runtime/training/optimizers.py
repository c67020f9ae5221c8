"""Optimizer steps on one flat buffer. The functional forms spare the second and 70 MiB that the classes cost."""

from collections.abc import Callable

import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from orchestrator.formats.topology import Optimizer

Step = Callable[[], None]


def make_step(settings: Optimizer, weights: torch.Tensor, gradient: torch.Tensor) -> Step:
    return {"adam": _adam, "sgd": _sgd}[settings.type](settings, weights, gradient)


def _adam(settings: Optimizer, weights: torch.Tensor, gradient: torch.Tensor) -> Step:
    state: tuple[list[torch.Tensor], ...]
    state = [weights], [gradient], [torch.zeros_like(weights)], [torch.zeros_like(weights)], [], [torch.zeros(())]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
    return lambda: adam(*state, lr=settings.lr, weight_decay=settings.weight_decay, **options)


def _sgd(settings: Optimizer, weights: torch.Tensor, gradient: torch.Tensor) -> Step:
    state = [weights], [gradient], [None]
    options = {"momentum": settings.momentum, "dampening": 0, "nesterov": False, "maximize": False, "foreach": False}
    return lambda: sgd(*state, lr=settings.lr, weight_decay=settings.weight_decay, **options)
