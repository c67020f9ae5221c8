"""One real training step, run when a device's environment is installed."""

import torch

from orchestrator.formats.topology import Optimizer
from orchestrator.runtime.training.learner import Learner

model = torch.nn.Linear(64, 8)
model.loss = lambda logits, labels: torch.nn.functional.cross_entropy(logits, labels.long())
learner = Learner(model, Optimizer("adam", 0.01, 0.0, 0.0))
before, after = (learner.process(torch.ones(32, 65), trains=True, scores=False)[0] for _ in range(2))
learner.load(learner.save())
if not after < before:
    raise SystemExit(f"a training step took the loss from {before} to {after}: PyTorch miscomputes on this device")
