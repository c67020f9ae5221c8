"""The model and the task that the soak ships to its workers. It imports nothing of the product's."""

import os
import time
from pathlib import Path

import torch
from torch import nn

# A run is slow enough for faults to land in it, and costs little CPU.
STEP_SECONDS = 0.05
LONGEST_HOLD_SECONDS = 30


def build():
    """Always the same first weights. Tanh has no kink at which rounding errors could grow."""
    net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
    generator = torch.Generator().manual_seed(0)
    for parameter in net.parameters():
        parameter.data.normal_(std=0.5, generator=generator)
    return net


class Paced:
    """On a local cluster it also counts its steps in `SOAK_FOLDER`, and can be held in the middle of a checkpoint."""

    def preprocess(self, batch):
        if self.context.is_training:
            time.sleep(STEP_SECONDS)
            if folder := os.environ.get("SOAK_FOLDER"):
                self._report_to(Path(folder))
        return batch.features, batch.labels

    def _report_to(self, folder):
        with (folder / f"{self.context.name}.steps").open("a") as steps:
            steps.write(".")
        probe = torch.zeros(1).as_subclass(CheckpointProbe)
        CheckpointProbe.request = folder / f"{self.context.name}.hold"
        self.context.state["probe"] = probe


class CheckpointProbe(torch.Tensor):
    """Only a checkpoint reads a task's state, so a use of this tensor means that one is being written."""

    request = None

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        if cls.request and cls.request.exists():
            held = cls.request.rename(cls.request.with_suffix(".held"))
            deadline = time.monotonic() + LONGEST_HOLD_SECONDS
            while held.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        return super().__torch_function__(function, types, arguments, keywords)
