"""The keys of a group that several strategies share. The docstrings are what an editor shows."""

from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator import strategies
from orchestrator.spec.document import suggest
from orchestrator.spec.schema.fields import (
    Arguments,
    Name,
    Section,
    SomeNames,
    choose,
    mistake,
    one_of,
    short_for,
    switch,
)
from orchestrator.spec.schema.model import OptimizerField, check_reference

AGGREGATES = ("mean", "median", "trimmed_mean", "krum")
MAX_PARTICIPANTS = 100_000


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


class CompressionSpec(Section):
    type: Annotated[str, *one_of(["none", "float16", "int8", "top_k"])] = "top_k"
    """What each number is sent as. The word alone will do."""
    top_k: float | None = Field(None, ge=1e-6, le=0.25)
    """The share of each tensor's numbers that is sent, the largest first."""


class CompressionKeys(Section):
    compression: Annotated[CompressionSpec | None, short_for("type", CompressionSpec)] = None
    """float16, int8 or {top_k: SHARE}, for updates and for weights. Defaults to none."""


def _aggregate_type(text: str) -> str:
    if ":" in text:
        return check_reference(text)
    if choice := choose(text, AGGREGATES):
        return choice
    raise mistake(f"'{text}' is no aggregate", f"{suggest(text, AGGREGATES, '')}, or name a class as module:Class")


class AggregateSpec(Section):
    type: Annotated[str, AfterValidator(_aggregate_type)]
    """mean, median, trimmed_mean, krum, or module:Class."""
    share: float | None = Field(None, ge=1 / MAX_PARTICIPANTS, lt=0.5)
    """For trimmed_mean: the share of the updates left out at each end. Defaults to 0.2, and one update at least."""
    faulty: int | None = Field(None, ge=0, le=MAX_PARTICIPANTS)
    """For krum: how many of a round's updates may be faulty. Defaults to 1."""
    keep: int | None = Field(None, ge=1, le=MAX_PARTICIPANTS)
    """For krum: how many of the best updates are averaged. Defaults to 1."""
    config: Arguments | None = None
    """For a class: its configuration."""


class PrivacySpec(Section):
    clip: float = Field(gt=0, le=1e12)
    """The largest norm that a participant's update may have."""
    noise: float = Field(ge=1e-12, le=1e6)
    """The deviation of the noise on a round's sum, as a multiple of `clip`."""
    delta: float = Field(1e-5, gt=0, lt=1)
    """The delta at which epsilon is given."""


class FederatedKeys(Section):
    participants: int | None = Field(None, ge=1, le=MAX_PARTICIPANTS)
    """The phase's rows are split among this many, and the members take turns to run them."""
    aggregate: Annotated[AggregateSpec | None, short_for("type", AggregateSpec)] = None
    """How a round's updates are combined. Defaults to their mean, weighted by rows."""
    personal: SomeNames | None = None
    """Patterns for the names of the tensors that never leave their participant."""
    privacy: PrivacySpec | None = None
    """Differential privacy for each participant: clipped updates, a secret draw, and noise."""
