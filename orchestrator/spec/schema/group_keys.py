"""The keys of a group that several strategies share. The docstrings are what an editor shows."""

from typing import Annotated

from pydantic import Field

from orchestrator import strategies
from orchestrator.spec.schema.fields import Name, Section, SomeNames, one_of, switch
from orchestrator.spec.schema.model import OptimizerField


class CommonKeys(Section):
    """Any strategy accepts these, so that changing the strategy alone is enough."""

    strategy: Annotated[str, *one_of(strategies.NAMES)]
    """How the members train together."""
    members: SomeNames
    """Workers. Unless they vote, their models must have the same layers."""
    every: int = Field(10, ge=1)
    """The batches in a round: those of the largest member or, under `rounds`, those of each."""
    server: SomeNames | None = None
    """The client that hosts the group's server, or one for each shard. Defaults to the first members'."""
    server_name: Name | None = None
    """The name of the server's worker. Defaults to <group>_server."""


class LocalTrainingKeys(Section):
    local_epochs: int | None = Field(None, ge=1, le=10_000)
    """A member's passes over its own rows in a round, in place of `every`. Under `rounds` it defaults to 1."""
    fraction: float | None = Field(None, gt=0, le=1)
    """The share of the members that train in each round."""
    proximal: float | None = Field(None, ge=0)
    """FedProx's mu: how strongly a member is drawn to the last average."""
    server_optimizer: OptimizerField | None = None
    """Takes the step to each average, in place of adopting it."""


class StragglerSpec(Section):
    drop: float = Field(0.2, gt=0, lt=1)
    """The slowest share of the members, which a round does not wait for."""
    max_missing: float = Field(0.5, ge=0, lt=1)
    """A round that lacks more than this share is not applied."""
    warmup: int = Field(3, ge=1)
    """The first rounds, which wait for all."""
    window: int = Field(20, ge=1, le=100_000)
    """The threshold is worked out again after this many rounds."""


class StragglerKeys(Section):
    stragglers: Annotated[StragglerSpec | None, switch(StragglerSpec)] = None
    """Leave the slowest members behind, and give their batches to the others."""


class AbsenceKeys(Section):
    min_members: int | None = Field(None, ge=1)
    """Rounds and predictions go on while this many members are there. Defaults to all."""
