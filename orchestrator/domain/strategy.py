"""What the rest of the product may know of a strategy. Nothing outside a strategy's package tests its name."""

import functools
import importlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    has_servers: bool = False
    is_direct: bool = False  # Its members link to each other, without routers or encryption.
    is_staged: bool = False  # Each member holds a part of the model, so all get every batch, in prediction too.
    votes: bool = False  # Its members have weights of their own, and vote on predictions.
    takes_local_steps: bool = False  # Each member trains with an optimizer of its own.
    keeps_rows: bool = False  # Each member keeps a share of a source's rows, in place of taking its batches in turn.
    samples_rounds: bool = False  # A phase may give it `rounds`.
    needs_rounds: bool = False  # It trains in no other way.
    checks_with_some: bool = False  # Members that are training stay away from a check, where it can do without them.
    tolerates_absence: bool = False  # It takes `min_members`.
    is_in_stock: bool = False  # Stock Nerlnet has it.


@functools.cache
def traits_of(strategy: str) -> Traits:
    """A strategy's package is found by its name."""
    traits: Traits = importlib.import_module(f"orchestrator.strategies.{strategy}").TRAITS
    return traits
