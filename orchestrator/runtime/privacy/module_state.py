"""The weights file is made from one member's module, so that must hold nothing but the group's tensors."""

from torch.nn.parameter import is_lazy

from orchestrator.domain.tensor_names import OWN_MODULE
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.learner import Learner, saved_buffers


def require_only_shared_state(learner: Learner) -> None:
    shared = learner.parameters() | saved_buffers(learner.module)
    addresses = {tensor.data_ptr() for tensor in shared.values()}  # Tied tensors have several names.
    for name, tensor in learner.module.state_dict(keep_vars=True).items():
        if is_lazy(tensor):
            cause, fix = "is made in training", "Give its layer a size"
        elif tensor.data_ptr() not in addresses:
            cause, fix = "is saved, and is no parameter or buffer", "Make it one, or leave it out of `state_dict`"
        else:
            continue
        raise RuntimeFault(f"{name.removeprefix(OWN_MODULE)} {cause}, which `privacy` does not protect. {fix}.")
