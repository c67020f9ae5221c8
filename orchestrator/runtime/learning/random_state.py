"""The random generators of PyTorch, NumPy and Python, taken together."""

import hashlib
import random

import numpy.random  # NumPy loads it late. Loaded before a client forks, it is shared by the workers.
import torch
from torch import Tensor

from orchestrator.protocol.generator_states import GeneratorStates


def reseed(seed: str) -> None:
    for generator in (torch.manual_seed, numpy.random.seed, random.seed):
        generator(_number(seed))


def reseed_quickly(seed: str, device: str, everything: bool) -> None:
    """Only the generators that `capture` knows. For a small model, `reseed` takes as long as a step."""
    number = _number(seed)
    torch.default_generator.manual_seed(number)
    if device != "cpu":
        torch.cuda.manual_seed(number)
    if everything:
        numpy.random.seed(number)
        random.seed(number)


def _number(seed: str) -> int:
    return int.from_bytes(hashlib.sha256(seed.encode()).digest()[:4], "big")


def capture(device: str, everything: bool) -> tuple[dict[str, Tensor], GeneratorStates | None]:
    """PyTorch's states and, for `everything`, Python's and NumPy's. Only the user's own code draws from those."""
    states = {"cpu": torch.get_rng_state()}
    if device != "cpu":
        states["cuda"] = torch.cuda.get_rng_state()
    if not everything:
        return states, None
    numpy_state = numpy.random.get_state()
    assert isinstance(numpy_state, tuple)
    algorithm, words, position, has_spare, spare = numpy_state
    return states, GeneratorStates(random.getstate(), (algorithm, words.tolist(), position, has_spare, spare))


def restore(states: dict[str, Tensor], others: GeneratorStates | None) -> None:
    torch.set_rng_state(states["cpu"])
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(states["cuda"])
    if others is None:
        return
    # JSON has made lists of the tuples, and both generators refuse lists.
    (version, python_words, python_spare), (algorithm, words, position, has_spare, spare) = others
    random.setstate((version, tuple(python_words), python_spare))
    numpy.random.set_state((algorithm, numpy.array(words, dtype=numpy.uint32), position, has_spare, spare))
