"""Federated averaging: members train alone for a round, and a server averages their weights."""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(
    has_servers=True,
    takes_local_steps=True,
    keeps_rows=True,
    samples_rounds=True,
    tolerates_absence=True,
    is_in_stock=True,
)
