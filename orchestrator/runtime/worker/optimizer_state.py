"""An optimizer's state on its way into a checkpoint, and back."""

import math
import os
import secrets
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor

from orchestrator.protocol.reports import Notice
from orchestrator.protocol.saved_state import OptimizerStorage
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.serialization import from_file, write_file
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transport.roles import Membership

KEPT_FILES = 3
_FOLDER = "optimizers"


def keep_on_device(owner: str, state: Tensors, storage: OptimizerStorage) -> str | None:
    """For a checkpoint that nobody asked for. The main server could not hold a large state for every member.

    Returns the file, or None if the state is small enough to travel.
    """
    if storage.most_bytes is None or sum(each.nbytes for each in state.values()) <= storage.most_bytes:
        return None
    folder = Path(_FOLDER, owner)
    path = folder / f"{secrets.token_hex(8)}.safetensors"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[: 1 - KEPT_FILES]:
            if str(old) not in storage.kept_files:
                old.unlink()
        write_file(path, state)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    except (OSError, SafetensorError) as error:
        raise RuntimeFault(f"cannot save its own state: {error}. Free some space there.") from None
    return str(path)


def read_from_device(file: str, conversation: Membership, what: str = "its optimizer's state") -> Tensors:
    if Path(file).is_file():
        return from_file(Path(file).read_bytes())
    conversation.send(conversation.leader, Notice(f"no longer has {what}, and starts that afresh"))
    return {}


def by_tensor(state: Tensors, shapes: dict[str, list[int]]) -> Tensors:
    """Format 1 has one vector in each slot, for all the tensors that train, in their order."""
    named = {key: value for key, value in state.items() if "/" in key}
    for slot, value in state.items():
        if slot == "damping":
            named["damping/"] = value
        elif slot == "steps":
            named |= {f"steps/{name}": value.clone() for name in shapes}
        elif "/" not in slot:
            named |= _split(slot, value, shapes)
    return named


def _split(slot: str, vector: Tensor, shapes: dict[str, list[int]]) -> Tensors:
    parts = vector.split([math.prod(shape) for shape in shapes.values()])
    return {f"{slot}/{name}": part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
