"""The base of users' own tasks. As it stands, it is the built-in training loop."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.worker.context import Context

__all__ = ["Batch", "Context", "Task"]


class Task:
    """One is made on each worker for each phase. Override any of its methods."""

    context: Context

    def parse(self, record: str) -> tuple[Sequence[float], Any]:
        """The features and the label (a class index, values or None) of one line of raw data."""
        raise NotImplementedError("the data is raw, so the task needs a parse method")

    def preprocess(self, batch: Batch) -> Batch:
        return batch

    def start_round(self, context: Context) -> None:
        """Before a round that it is drawn for. The model has the group's weights."""

    def end_round(self, context: Context) -> None:
        """After that round's last batch, and before its update is taken."""

    def train(self, context: Context) -> None:
        for batch in context.reader:
            context.step(batch)

    def predict(self, batch: Batch) -> Tensor | None:
        """Class indexes or values to score, a row for each of the batch's; or None to score nothing."""
        return self.context.predict(batch)
