"""Draws and noise that nobody can repeat. Every bit comes from the system's generator.

PyTorch's own would not do even with a secret seed, since it keeps only 32 bits of one.
"""

import math
import os
import random
from collections.abc import Sequence

import torch
from torch import Tensor

_BLOCK = 1 << 16  # numbers at a time, so that the work stays in the processor's cache
_MANTISSA = 53


class PoissonSelector:
    """Draws each participant independently, with the same chance. It may draw nobody."""

    def __init__(self, chance: float) -> None:
        self._chance = chance
        self._generator = random.SystemRandom()

    def select(self, finished_rounds: int, available: Sequence[int]) -> list[int]:
        if self._chance == 1:
            return list(available)
        drawn = []
        place = self._gap()
        while place < len(available):
            drawn.append(available[place])
            place += 1 + self._gap()
        return drawn

    def _gap(self) -> int:
        """How many are passed over before the next is drawn. So those who sit a round out cost no time."""
        return math.floor(math.log1p(-self._generator.random()) / math.log1p(-self._chance))


def add_noise(flat: Tensor, deviation: float) -> None:
    """Each sum is rounded only after the noise is in it, so that its last bits do not tell what it was before."""
    real = torch.view_as_real(flat).view(-1) if flat.is_complex() else flat
    for block in real.split(_BLOCK) if len(real) else ():
        block.copy_(_standard_normal(len(block)).mul_(deviation).add_(block))


def _standard_normal(count: int) -> Tensor:
    """In float64, by the method of Box and Muller."""
    pairs = (count + 1) // 2
    words = torch.frombuffer(bytearray(os.urandom(16 * pairs)), dtype=torch.int64)
    uniform = words.bitwise_and_(2**_MANTISSA - 1).add_(1).double().mul_(2.0**-_MANTISSA)  # above 0, and up to 1
    radius = uniform[:pairs].log_().mul_(-2).sqrt_()
    angle = uniform[pairs:].mul_(2 * math.pi)
    return torch.cat([radius * angle.cos(), radius * angle.sin()])[:count]
