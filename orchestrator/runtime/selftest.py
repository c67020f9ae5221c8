"""One real training step, run when a device's environment is installed. The argument is cpu or cuda."""

import sys

try:
    import numpy  # noqa: F401
    import torch
except ImportError as missing:
    raise SystemExit(f"{missing}. For CUDA, install PyTorch and NumPy for the device's own python3.") from None

from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Foreign, Loss, Model, Optimizer
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.learning.serialization import from_file, to_file


def main(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} here cannot use the GPU. Install a build that suits its driver.")
    module = torch.nn.ModuleDict({"body": torch.nn.Linear(64, 8)})
    model = Model("test", "classification", (), Loss("cross_entropy"), Optimizer.of("adam"), foreign=Foreign())
    data = Data("", 64, 1, tuple("01234567"), (), None, False)
    learner = Learner(module, model, data, {}, device)
    batch = Batch(torch.ones(32, 64), torch.ones(32)).to(device)
    before, _ = learner.train(batch)
    after, _ = learner.train(batch)
    module.load_state_dict(from_file(to_file(module.state_dict())))
    if not after < before:
        raise SystemExit(f"a training step took the loss from {before} to {after}: PyTorch miscomputes on this device")


if __name__ == "__main__":
    main(sys.argv[1])
