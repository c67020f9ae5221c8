"""The states of Python's and NumPy's random generators, as a checkpoint holds them."""

from collections.abc import Sequence
from typing import NamedTuple

PythonState = tuple[int, Sequence[int], float | None]  # the version, the words, and a spare normal deviate
NumpyState = tuple[str, Sequence[int], int, int, float]  # the algorithm, the words, the position, and a spare deviate


class GeneratorStates(NamedTuple):
    """In JSON it is a list of the two."""

    python: PythonState
    numpy: NumpyState
