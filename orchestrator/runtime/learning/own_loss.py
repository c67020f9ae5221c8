"""A loss that the user names: a function of outputs and targets, or a class that makes one."""

import functools
import json
import pkgutil

import torch
from torch import Tensor, nn

from orchestrator.domain.model import Loss
from orchestrator.runtime.host import RuntimeFault


class OwnLoss:
    def __init__(self, loss: Loss, device: str) -> None:
        self._name = loss.type
        try:
            found = pkgutil.resolve_name(loss.type)
        except AttributeError as error:
            raise RuntimeFault(f"the loss {loss.type} is not there: {error}. Check its name.") from None
        arguments = json.loads(loss.arguments)
        if loss.type.startswith("torch."):  # A spec cannot write the tensors that PyTorch's own take as weights.
            lists = {key: x for key, x in arguments.items() if isinstance(x, list)}
            arguments |= {key: torch.tensor(x, dtype=torch.float32, device=device) for key, x in lists.items()}
        self._function = found(**arguments) if isinstance(found, type) else functools.partial(found, **arguments)
        if isinstance(self._function, nn.Module):
            if any(each.requires_grad for each in self._function.parameters()):
                cause = f"the loss {loss.type} has parameters, which no optimizer would train"
                raise RuntimeFault(f"{cause}. Move them into the model, or freeze them.")
            self._function.to(device)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = self._function(outputs, targets)
        if not isinstance(loss, Tensor) or loss.dim():
            found = f"the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise RuntimeFault(f"the loss {self._name} gives {found}. Return the mean over the rows, as one tensor.")
        if outputs.requires_grad and not loss.requires_grad:
            cause = f"the loss {self._name} has no gradient, so nothing would train"
            raise RuntimeFault(f"{cause}. Compute it from the outputs with PyTorch, without detach, item or argmax.")
        return loss
