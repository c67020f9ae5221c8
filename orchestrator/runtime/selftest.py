"""One real training step, run when a device's environment is installed. The argument is cpu or cuda."""

import importlib.util
import multiprocessing
import os
import sys

try:
    import numpy  # noqa: F401
    import torch
except ImportError as missing:
    fix = (
        f"For CUDA, install PyTorch and NumPy for {sys.executable}, or name another interpreter with the key `python`."
    )
    raise SystemExit(f"{missing}. {fix}") from None

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.pytorch_build import require_usable


def main(device: str) -> None:
    try:
        require_usable()
    except RuntimeFault as fault:
        raise SystemExit(str(fault)) from None
    if device == "cpu":
        _import_companions()
    # A worker is a fork of a process that has imported PyTorch, which not every system can stand.
    worker = multiprocessing.get_context("fork").Process(target=_train, args=[device])
    worker.start()
    worker.join()
    if worker.exitcode and worker.exitcode < 0:
        os.kill(os.getpid(), -worker.exitcode)  # so that the agent names the signal
    sys.exit(worker.exitcode)


def _import_companions() -> None:
    """One that was compiled against another build of PyTorch fails here, and not in the first run."""
    for name in filter(importlib.util.find_spec, ("torchvision", "torchaudio")):
        try:
            importlib.import_module(name)
        except (ImportError, OSError, RuntimeError) as error:
            cause = f"{name} does not load beside PyTorch {torch.__version__}: {error}"
            raise SystemExit(f"{cause}. Use its build for that PyTorch, from PyTorch's CPU index.") from None


def _train(device: str) -> None:
    # These may not load under a PyTorch that is too old, so they wait for that check.
    from orchestrator.domain.experiment import Data
    from orchestrator.domain.model import Foreign, Loss, Model, Optimizer
    from orchestrator.runtime.learning.batch import Batch
    from orchestrator.runtime.learning.learner import Learner
    from orchestrator.runtime.learning.serialization import from_file, to_file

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
