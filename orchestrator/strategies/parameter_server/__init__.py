"""Parameter servers: members send gradients, and servers take the steps."""

from orchestrator.domain.strategy import Traits

TRAITS = Traits(has_servers=True, tolerates_absence=True)
