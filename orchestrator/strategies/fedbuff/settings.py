"""The keys of a fedbuff group. The docstrings are what an editor shows."""

from dataclasses import replace

from pydantic import Field

from orchestrator.domain.topology import Group
from orchestrator.spec.resolve.strategy_settings import LocalTrainingSettings
from orchestrator.spec.schema.group_keys import AbsenceKeys, CommonKeys, LocalTrainingKeys


class Keys(AbsenceKeys, LocalTrainingKeys, CommonKeys):
    buffer: int | None = Field(None, ge=1, le=100_000)
    """Under fedbuff, the updates that make a round. Defaults to half of the members that train at once, up to 10."""


class FedBuffSettings(LocalTrainingSettings[Keys]):
    keys_class = Keys

    def resolve(self, group: Group) -> Group:
        options = (("buffer", self.keys.buffer),) if self.keys.buffer else ()
        return replace(super().resolve(group), sync="async", options=options)


SETTINGS = FedBuffSettings
