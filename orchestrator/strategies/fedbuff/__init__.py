"""Buffered asynchronous averaging, or FedBuff (Nguyen et al., 2022).

Nobody waits for a round. Each member trains from whatever weights it last got, and the server takes a step whenever
it has `buffer` updates.
"""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(
    has_servers=True,
    takes_local_steps=True,
    keeps_rows=True,
    samples_rounds=True,
    needs_rounds=True,
    checks_with_some=True,
    tolerates_absence=True,
)
