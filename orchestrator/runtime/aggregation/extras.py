"""The tensors that a task and the user's aggregate send each other, beside the weights."""

import torch
from torch import Tensor

from orchestrator.runtime.host import RuntimeFault


def extra_tensor(name: object, value: object) -> Tensor:
    """A copy, so that the sender may go on changing its own."""
    if not isinstance(name, str) or not name:
        raise RuntimeFault("send takes a name, and then a tensor.")
    return torch.as_tensor(value).detach().to_dense().to("cpu", copy=True).contiguous()
