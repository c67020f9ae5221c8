"""Pipeline parallelism: each member holds a stage of the model."""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(is_direct=True, is_staged=True)
