"""The keys of a group. The docstrings are what an editor shows."""

from typing import Annotated

from pydantic import Field

from orchestrator.spec.schema.fields import Name, Section, SomeNames, one_of, switch
from orchestrator.spec.schema.model import OptimizerField

STRATEGIES = ("fedavg", "parameter_server", "allreduce", "pipeline", "ensemble")


class StragglerSpec(Section):
    drop: float = Field(0.2, gt=0, lt=1)
    """The slowest share of the members, which a round does not wait for."""
    max_missing: float = Field(0.5, ge=0, lt=1)
    """A round that lacks more than this share is not applied."""
    warmup: int = Field(3, ge=1)
    """The first rounds, which wait for all."""
    window: int = Field(20, ge=1, le=100_000)
    """The threshold is worked out again after this many rounds."""


class GroupSpec(Section):
    strategy: Annotated[str, *one_of(STRATEGIES)]
    """How the members train together."""
    members: SomeNames
    """Workers. Unless they vote, their models must have the same layers."""
    every: int = Field(10, ge=1)
    """Under fedavg, the batches that the largest member trains between two averages."""
    server: SomeNames | None = None
    """The client that hosts the group's server, or one for each shard. Defaults to the first members'."""
    server_name: Name | None = None
    """The name of the server's worker. Defaults to <group>_server."""
    shards: int | None = Field(None, ge=1, le=256)
    """How many parameter servers split the parameters."""
    sync: Annotated[str, *one_of(["bsp", "ssp", "async"])] | None = None
    """A parameter server's members go in step (bsp), up to `staleness` apart (ssp), or freely."""
    staleness: int | None = Field(None, ge=0)
    """Under ssp, how many steps a member may be ahead. Defaults to 3."""
    fraction: float | None = Field(None, gt=0, le=1)
    """The share of the members that train in each round."""
    proximal: float | None = Field(None, ge=0)
    """FedProx's mu: how strongly a member is drawn to the last average."""
    server_optimizer: OptimizerField | None = None
    """Takes the step to each average, in place of adopting it."""
    stragglers: Annotated[StragglerSpec | None, switch(StragglerSpec)] = None
    """Leave the slowest members behind, and give their batches to the others."""
    microbatches: int | None = Field(None, ge=1, le=4096)
    """The parts that a pipeline cuts a batch into. At least, and by default, one for each member."""
    tiles: bool | None = None
    """In an ensemble, rows at the same place in the members' streams are parts of one sample."""
