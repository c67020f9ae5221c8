"""The same count of numbers in another shape would scramble every picture without an error."""

import math

from orchestrator.domain.layers import Shape


def are_scrambled(one: Shape, other: Shape) -> bool:
    """Sides of length 1 change no order, and a flat row can be folded into any shape."""
    sides = [side for side in one if side > 1]
    other_sides = [side for side in other if side > 1]
    if len(sides) < 2 or len(other_sides) < 2:
        return False
    return sides != other_sides and math.prod(sides) == math.prod(other_sides)
