"""Bound how far one participant can move its group's weights."""

import math
from dataclasses import replace

import torch

from orchestrator.runtime.transforms.update import Update


class Clip:
    """Scales the whole update down to a norm of `limit`, and gives it the same weight as any other."""

    def __init__(self, limit: float) -> None:
        self._limit = limit

    def __call__(self, update: Update) -> Update:
        gradients = update.gradients
        # In float32, the squares of a large update overflow, and their sum is not exact enough for a bound.
        wide = (each.to(torch.promote_types(each.dtype, torch.float64)) for each in gradients.values())
        norm = math.hypot(*(torch.linalg.vector_norm(each).item() for each in wide))
        if norm > self._limit:
            gradients = {name: each * (self._limit / norm) for name, each in gradients.items()}
        return replace(update, gradients=gradients, weight=1)
