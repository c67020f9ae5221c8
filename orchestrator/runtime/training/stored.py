"""Tensors to bytes and back. Nothing is pickled."""

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.runtime.host import RuntimeFault

MATRICES = "matrices."  # a task's, beside the module's own tensors in a weights file


def to_file(tensors: dict[str, Tensor]) -> bytes:
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    return bytes(safetensors.torch.save(copies))


def from_file(content: bytes | bytearray) -> dict[str, Tensor]:
    return dict(safetensors.torch.load(bytes(content))) if content else {}


def to_floats(vector: Tensor) -> bytes:
    return bytes(vector.cpu().numpy().data)


def from_floats(content: bytearray) -> Tensor:
    return torch.frombuffer(content, dtype=torch.float32) if content else torch.empty(0)


def load_weights(module: torch.nn.Module, tensors: dict[str, Tensor]) -> None:
    """A file need not know that the user's own module is wrapped. Buffers that it lacks stay as they are."""
    own = module.state_dict()
    given = {
        name if name in own else f"body.net.{name}": x for name, x in tensors.items() if not name.startswith(MATRICES)
    }
    misfits = [f"it has {name.removeprefix('body.net.')}, which the model lacks" for name in given if name not in own]
    misfits += [f"it lacks {name}" for name, _ in module.named_parameters() if name not in given]
    for name in (name for name in own if name in given and own[name].shape != given[name].shape):
        misfits.insert(0, f"{name} is {list(given[name].shape)} there, and {list(own[name].shape)} in the model")
    if misfits:
        raise RuntimeFault(f"the initial weights do not fit: {'; '.join(misfits[:6])}. Check the model's `weights`.")
    module.load_state_dict(given, strict=False)
