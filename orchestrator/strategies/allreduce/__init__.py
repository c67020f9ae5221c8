"""All-reduce: every member takes the same step, on the mean of all members' gradients."""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(is_direct=True)
