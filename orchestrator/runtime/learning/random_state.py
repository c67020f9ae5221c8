"""The random generators of PyTorch, NumPy and Python, taken together."""

import hashlib
import random
from typing import Any

import numpy.random  # before a client forks, so that its workers share it
import torch
from torch import Tensor


def reseed(seed: str) -> None:
    number = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:4], "big")
    for generator in (torch.manual_seed, numpy.random.seed, random.seed):
        generator(number)


def capture(device: str, everything: bool) -> tuple[dict[str, Tensor], Any]:
    """PyTorch's states and, for `everything`, the others' as JSON: only a task would use those."""
    states = {"cpu": torch.get_rng_state()} | ({} if device == "cpu" else {"cuda": torch.cuda.get_rng_state()})
    if not everything:
        return states, None
    return states, [random.getstate(), [x.tolist() if hasattr(x, "tolist") else x for x in numpy.random.get_state()]]


def restore(states: dict[str, Tensor], others: Any) -> None:
    torch.set_rng_state(states["cpu"])
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(states["cuda"])
    if others:
        (version, words, spare), for_numpy = others
        random.setstate((version, tuple(words), spare))
        numpy.random.set_state(tuple(for_numpy))
