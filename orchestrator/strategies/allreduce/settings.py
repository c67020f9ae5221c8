"""An allreduce group has no keys of its own."""

from orchestrator.spec.resolve.strategy_settings import Settings

SETTINGS = Settings
