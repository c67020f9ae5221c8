"""The keys of a pipeline. The docstrings are what an editor shows."""

from dataclasses import replace

from pydantic import Field

from orchestrator.domain.model import Model
from orchestrator.domain.topology import Group
from orchestrator.spec.resolve.strategy_settings import Settings
from orchestrator.spec.schema.group_keys import CommonKeys


class Keys(CommonKeys):
    microbatches: int | None = Field(None, ge=1, le=4096)
    """The parts that a pipeline cuts a batch into. At least, and by default, one for each member."""


class PipelineSettings(Settings[Keys]):
    keys_class = Keys

    def resolve(self, group: Group) -> Group:
        return replace(group, microbatches=self.keys.microbatches)

    def check_members(self, group: Group, model: Model, count: int) -> None:
        weighted = sum(bool(layer.parameters) for layer in model.layers)
        if model.foreign and model.foreign.torchscript:
            self.report("strategy", "a TorchScript file cannot be cut into stages", "use `factory` or `layers`")
        elif model.layers and weighted < count:
            cause = f"{model.name} has {weighted} layers with weights, too few for {count} stages"
            self.report("members", cause, "use fewer members, or a deeper model")
        elif group.microbatches and group.microbatches < count:
            self.report("microbatches", f"{count} stages need as many micro-batches", "raise it")


SETTINGS = PipelineSettings
