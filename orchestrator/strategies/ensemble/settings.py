"""The keys of an ensemble. The docstrings are what an editor shows."""

from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Group
from orchestrator.spec.resolve.strategy_settings import Settings
from orchestrator.spec.schema.group_keys import CommonKeys


class Keys(CommonKeys):
    tiles: bool | None = None
    """In an ensemble, rows at the same place in the members' streams are parts of one sample."""


class EnsembleSettings(Settings[Keys]):
    keys_class = Keys
    must_be_alike = "kind of output"

    def resolve(self, group: Group) -> Group:
        return replace(group, tiles=bool(self.keys.tiles))

    def likeness(self, model: Model) -> object:
        """The data, which all must fit, settles the rest."""
        return model.predicts if model.predicts in (codes.INPUTS, codes.TOKENS) else None, bool(model.detector)

    def check_members(self, group: Group, model: Model, count: int) -> None:
        if model.predicts == codes.INPUTS and not model.detector:
            self.report("strategy", "autoencoders give nothing to vote on", "use fedavg, or no group")


SETTINGS = EnsembleSettings
