"""The checkpoints in a run's folder."""

from pathlib import Path

from orchestrator.domain.codec import from_json
from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import CHECKPOINT_FORMAT, checkpoint_file, iteration_of
from orchestrator.protocol.tensor_files import unpack
from orchestrator.stored_formats import require_known_format


def checkpoints_of(folder: Path, phase: str) -> dict[str, list[Path]]:
    """Those of each group or lone worker, the latest first. The weights at the phase's end are not among them."""
    found = {}
    for owner in sorted((folder / checkpoint_file(phase, "*")).parents[1].glob("*/")):
        numbered = [path for path in owner.glob("*.safetensors") if iteration_of(path.name) is not None]
        found[owner.name] = sorted(numbered, key=lambda path: iteration_of(path.name) or 0, reverse=True)
    return found


def best_to_resume(paths: list[Path]) -> Path | None:
    """The latest that is whole in itself, or else the latest that needs the optimizers' states on the devices."""
    fallback = None
    for path in paths:
        parts = read_notes(path).get("parts")
        if not isinstance(parts, dict) or not parts:  # A file with only the weights has none.
            continue
        if not any(part.get("optimizer_file") for part in parts.values()):
            return path
        fallback = fallback or path
    return fallback


def read_notes(path: Path) -> dict[str, object]:
    try:
        notes = unpack(path.read_bytes())[1]
    except ValueError as error:
        raise UsageError(
            f"{path} is damaged: {error}. Delete it to resume from the one before.", "damaged_file"
        ) from None
    require_known_format(
        path, from_json(int, notes.get("format", CHECKPOINT_FORMAT)), CHECKPOINT_FORMAT, error=UsageError
    )
    return notes
