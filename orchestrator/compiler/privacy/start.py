"""The weights that a private group starts from."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from orchestrator.errors import DeployError
from orchestrator.protocol.privacy import CHARGES_NOTE, HOLDINGS_NOTE, Charge, Holding
from orchestrator.protocol.tensor_files import unpack, weights_in


def charges_in(weights: Path) -> list[Charge]:
    """The private rounds that a weights file or a checkpoint says went into it."""
    _, notes = unpack(weights.read_bytes())
    try:
        charges = TypeAdapter(list[Charge]).validate_python(notes.get(CHARGES_NOTE, []))
        if all(each.noise > 0 and 0 < each.fraction <= 1 and each.rounds >= 0 for each in charges):
            return charges
    except ValidationError:
        pass
    raise _damaged(weights)


def holdings_in(weights: Path) -> list[Holding]:
    """How the rows were split in those rounds."""
    try:
        return TypeAdapter(list[Holding]).validate_python(unpack(weights.read_bytes())[1].get(HOLDINGS_NOTE, []))
    except ValidationError:
        raise _damaged(weights) from None


def tensor_names_in(weights: Path) -> set[str]:
    return set(unpack(weights_in(weights.read_bytes()))[0])


def _damaged(weights: Path) -> DeployError:
    return DeployError(f"{weights} is damaged where it says what privacy it has spent. Restore it.", "damaged_file")
