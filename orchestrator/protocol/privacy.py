"""What a private group has spent. Devices only count the rounds, and the operator turns them into epsilon."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from orchestrator.protocol.message import Message

# Under these keys, a weights file lists the charges that went into it, and who held the rows.
CHARGES_NOTE, HOLDINGS_NOTE = "privacy", "privacy_holdings"


@dataclass(frozen=True)
class Charge:
    """The rounds that one group made in one phase of one run, with those that were repeated or lost."""

    run: str
    phase: str
    group: str
    noise: float
    fraction: float
    rounds: int

    @property
    def key(self) -> tuple[str, str, str]:
        return self.run, self.phase, self.group


def merged(charges: Iterable[Charge]) -> list[Charge]:
    """The same rounds may be told of in several places, and at several times. They are paid for once."""
    largest: dict[tuple[str, str, str], Charge] = {}
    for charge in charges:
        if charge.rounds and (charge.key not in largest or charge.rounds > largest[charge.key].rounds):
            largest[charge.key] = charge
    return list(largest.values())


@dataclass(frozen=True)
class Holding:
    """How one stream's rows were split among a private group's participants."""

    file: str  # a hash, as are `order` and `cut`
    split: str  # in words
    order: str | None = None  # that the range counts in. None if the rows themselves say whose they are
    start: int = 0
    stop: int = 0
    cut: str | None = None  # of the range into shares

    def parts_rows_of(self, other: "Holding") -> bool:
        """Whether rows of one file that were together in the one may be apart in the other."""
        if self.order is None or self.order != other.order:
            return (self.order, self.split) != (other.order, other.split)
        overlaps = self.start < other.stop and other.start < self.stop
        return overlaps and (self.start, self.stop, self.cut) != (other.start, other.stop, other.cut)


@dataclass(frozen=True, kw_only=True)
class Account:
    """Of one group in one run."""

    clip: float
    noise: float
    fraction: float
    delta: float
    first_run: str  # the one that was started afresh, if this run resumes another
    earlier: list[Charge] = field(default_factory=list)
    planned: dict[str, int] = field(default_factory=dict)  # the most rounds of each phase that this run is to train
    paid: dict[str, int] = field(default_factory=dict)  # the rounds of each of those so far

    def after(self, phase: str, rounds: int) -> "Account":
        """With that many rounds paid for in the phase."""
        return replace(self, paid=self.paid | {phase: rounds})

    def charges(self, run: str, group: str) -> list[Charge]:
        own = (Charge(run, phase, group, self.noise, self.fraction, rounds) for phase, rounds in self.paid.items())
        return merged([*self.earlier, *own])


@dataclass(frozen=True)
class Forecast:
    """What a group will have spent after a run, if no round is repeated."""

    epsilon: float
    epsilon_rdp: float
    delta: float
    rounds: int
    earlier_rounds: int  # those among them that went into the weights that it starts from


@dataclass(frozen=True)
class Receipt(Message):
    """The answer to a payment. The rounds are now counted where the payer's death cannot undo it."""

    is_leader_only = True
    awaited_as = "a round's privacy to be paid for"
