"""In a run's folder, a group's personal tensors are kept apart from its weights, so that those can be handed on."""

from pathlib import Path

from orchestrator.protocol import personal_files
from orchestrator.protocol.filenames import personal_file, weights_file
from orchestrator.protocol.tensor_files import pack
from orchestrator.storage import write_whole


def write_weights(folder: Path, team: str, weights: bytes) -> None:
    shared, personal = personal_files.split(weights)
    if personal:
        write_whole(folder / personal_file(team), [pack(personal.tensors())], is_durable=True)
    write_whole(folder / weights_file(team), [shared], is_durable=True)
