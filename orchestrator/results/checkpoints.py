"""The checkpoints in a run's folder."""

from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.formats.filenames import CHECKPOINT_FORMAT, checkpoint_file, iteration_of
from orchestrator.formats.tensors import unpack


def checkpoints_of(folder: Path, phase: str) -> dict[str, list[Path]]:
    """Those of each group or lone worker, the latest first. The weights at the phase's end are not among them."""
    found = {}
    for owner in sorted((folder / checkpoint_file(phase, "*")).parents[1].glob("*/")):
        numbered = [path for path in owner.glob("*.safetensors") if iteration_of(path.name) is not None]
        found[owner.name] = sorted(numbered, key=lambda path: iteration_of(path.name) or 0, reverse=True)
    return found


def can_resume_from(path: Path) -> bool:
    """Of a task with a loop of its own, only the weights are saved unless its phase asks for checkpoints."""
    try:
        notes = unpack(path.read_bytes())[1]
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Delete it to resume from the one before.") from None
    if notes.get("format", CHECKPOINT_FORMAT) > CHECKPOINT_FORMAT:
        raise UsageError(f"{path} was written by a newer deploy. Upgrade deploy.")
    return "parts" in notes
