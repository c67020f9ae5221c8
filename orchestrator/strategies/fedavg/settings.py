"""The keys of a fedavg group."""

from dataclasses import replace

from orchestrator.domain.topology import Group
from orchestrator.spec.resolve.strategy_settings import LocalTrainingSettings
from orchestrator.spec.schema.group_keys import AbsenceKeys, CommonKeys, LocalTrainingKeys, StragglerKeys


class Keys(AbsenceKeys, StragglerKeys, LocalTrainingKeys, CommonKeys):
    pass


class FedAvgSettings(LocalTrainingSettings[Keys]):
    keys_class = Keys

    def resolve(self, group: Group) -> Group:
        return replace(super().resolve(group), stragglers=self.resolve_stragglers(self.keys.stragglers))


SETTINGS = FedAvgSettings
