"""Epsilon, from dp-accounting."""

import contextlib
import functools
import importlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from orchestrator.errors import UsageError
from orchestrator.protocol.privacy import Charge

# The time and memory of a privacy loss distribution (PLD) grow with epsilon, and with a finer grid.
FINE_GRID, COARSE_GRID = 1e-4, 1e-3
FINE_BELOW, PLD_BELOW = 20, 200


class Epsilon(NamedTuple):
    """Both are upper bounds."""

    best: float
    rdp: float  # by Rényi differential privacy, which many papers give


def dp_accounting() -> ModuleType:
    """It is optional, and slow to import."""
    try:
        return importlib.import_module("dp_accounting")
    except ImportError:
        raise UsageError(
            "`privacy` needs dp-accounting, to work out epsilon. "
            "Install it: `pip install 'deploy-orchestrator[privacy]'`."
        ) from None


def epsilon_of(charges: Iterable[Charge], delta: float) -> Epsilon:
    rounds: Counter[tuple[float, float]] = Counter()
    for charge in charges:
        rounds[charge.noise, charge.fraction] += charge.rounds
    return _epsilon(tuple(sorted((+rounds).items())), delta)


@functools.cache
def _epsilon(rounds: tuple[tuple[tuple[float, float], int], ...], delta: float) -> Epsilon:
    library = dp_accounting()
    events = []
    for (noise, fraction), count in rounds:
        one_round = library.GaussianDpEvent(noise)
        if fraction < 1:
            one_round = library.PoissonSampledDpEvent(fraction, one_round)
        events.append(library.SelfComposedDpEvent(one_round, count))
    if not events:
        return Epsilon(0.0, 0.0)
    event = library.ComposedDpEvent(events)
    with _quietly():
        rdp = float(library.rdp.RdpAccountant().compose(event).get_epsilon(delta))
        if rdp >= PLD_BELOW:
            return Epsilon(rdp, rdp)
        grid = FINE_GRID if rdp < FINE_BELOW else COARSE_GRID
        pld = library.pld.PLDAccountant(value_discretization_interval=grid).compose(event).get_epsilon(delta)
    return Epsilon(min(float(pld), rdp), rdp)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """It warns of orders that it skips, which is harmless. To do so, it would set up the whole program's logging."""
    logging.getLogger("absl").setLevel(logging.ERROR)
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
