"""The keys of a parameter_server group. The docstrings are what an editor shows."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from orchestrator.domain.topology import Group
from orchestrator.spec.resolve.strategy_settings import Settings
from orchestrator.spec.schema.fields import one_of
from orchestrator.spec.schema.group_keys import AbsenceKeys, CommonKeys, CompressionKeys, StragglerKeys

DEFAULT_STALENESS = 3


class Keys(CompressionKeys, AbsenceKeys, StragglerKeys, CommonKeys):
    shards: int | None = Field(None, ge=1, le=256)
    """How many parameter servers split the parameters."""
    sync: Annotated[str, *one_of(["bsp", "ssp", "async"])] | None = None
    """A parameter server's members go in step (bsp), up to `staleness` apart (ssp), or freely."""
    staleness: int | None = Field(None, ge=0)
    """Under ssp, how many steps a member may be ahead. Defaults to 3."""


class ParameterServerSettings(Settings[Keys]):
    keys_class = Keys

    def server_count(self, clients: int) -> int:
        return self.keys.shards or clients or 1

    def resolve(self, group: Group) -> Group:
        keys, staleness = self.keys, 0
        sync = keys.sync or ("bsp" if keys.staleness is None else "ssp")
        if sync == "ssp":
            staleness = DEFAULT_STALENESS if keys.staleness is None else keys.staleness
            if keys.stragglers:
                self.report("stragglers", "ssp waits for the slowest, by its bound", "use bsp or async with stragglers")
        elif keys.staleness is not None:
            self.report("staleness", f"{sync} has no staleness bound", "remove it, or use `sync: ssp`")
        return replace(
            group,
            sync=sync,
            staleness=staleness,
            stragglers=self.resolve_stragglers(keys.stragglers),
            compression=self.resolve_compression(keys.compression),
        )


SETTINGS = ParameterServerSettings
