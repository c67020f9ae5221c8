"""An ensemble: members train alone, and vote on predictions."""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(votes=True, takes_local_steps=True, is_in_stock=True)
