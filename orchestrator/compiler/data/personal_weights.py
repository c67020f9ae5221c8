"""Start from the weights of a run whose participants had personal tensors."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.domain.topology import Worker
from orchestrator.protocol import personal_files
from orchestrator.protocol.filenames import personal_file, weights_file
from orchestrator.protocol.tensor_files import unpack, weights_in, weights_notes
from orchestrator.spec.document import Document
from orchestrator.wording import some


def check_personal_weights(document: Document, worker: Worker, path: Path, lacking: Sequence[str]) -> None:
    """The worker starts from this weights file or checkpoint, which has no shared value of the tensors `lacking`."""
    place = ("models", worker.model.name, "weights")
    beside = personal_beside(path)
    if not (worker.group and worker.group.personal):
        cause = f"{path} has no shared value of {some(lacking)}, since each participant had its own"
        document.report(place, cause, f"give {worker.weights_name} the same `personal`, or name other weights")
    elif beside:
        try:
            _read(beside, lacking)
        except ValueError as error:
            document.report(place, f"{beside} is damaged: {error}", "restore it")
    elif not personal_files.split(weights_in(path.read_bytes()))[1]:
        document.note(place, f"no personal tensors came with {path}, so {some(lacking)} start untrained")


def personal_beside(weights: Path) -> Path | None:
    """The personal tensors that a run has saved with these weights."""
    run = weights.parent.parent
    path = run / personal_file(weights.stem)
    if weights != run / weights_file(weights.stem) or not path.is_file():
        return None
    return path if weights_notes(weights.read_bytes()).get("personal") else None


def with_personal(weights: Path) -> Path | bytes:
    """As a run starts from them."""
    beside = personal_beside(weights)
    if not beside:
        return weights
    shared = weights.read_bytes()
    return personal_files.joined(shared, _read(beside, weights_notes(shared)["personal"]))


def _read(path: Path, lacking: Sequence[str]) -> personal_files.PersonalTable:
    table = personal_files.PersonalTable.read(unpack(path.read_bytes())[0])
    if table.start.keys() != set(lacking):
        raise ValueError("it does not hold the tensors that the weights lack")
    return table
