"""A batch as models and tasks see it, and how it is made from what a source sends."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orchestrator.domain.experiment import Data, Padding
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.secret_text import shortened

Parse = Callable[[str], tuple[Sequence[float], Any]]  # a task's `parse`: from a line to its features and its label


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor  # a class index for each row; or rows of values, which have no columns if the data has no labels

    def to(self, device: str) -> "Batch":
        return Batch(self.features.to(device), self.labels.to(device))

    def rows(self, chosen: slice | Tensor | list[int]) -> "Batch":
        return Batch(self.features[chosen], self.labels[chosen])


def from_rows(payload: bytearray, data: Data) -> Batch:
    rows = torch.frombuffer(payload, dtype=torch.float32).view(-1, data.width)
    labels = rows[:, -1].long() if data.classes else rows[:, data.features :]
    return Batch(rows[:, : data.features], labels)


def from_records(payload: bytearray, data: Data, parse: Parse, width: int | None, is_private: bool) -> Batch:
    """Raw rows are lines of text, filled up with NULs. `width` is what the model takes, if that is known."""
    size = data.row_bytes
    records = [payload[start : start + size].rstrip(b"\0").decode() for start in range(0, len(payload), size)]
    parsed = [parse(record) for record in records]
    if not all(isinstance(each, tuple) and len(each) == 2 for each in parsed):
        raise RuntimeFault("the task's parse must return a pair: the features, and the label or None.")
    rows = [torch.as_tensor(features, dtype=torch.float32) for features, _ in parsed]

    def wrong_length(index: int, expected: int, fix: str) -> RuntimeFault:
        which = "a record" if is_private else f"the record '{shortened(records[index], 60)}'"
        return RuntimeFault(f"{which} gives {len(rows[index])} features, not {expected}. {fix}.")

    if data.pad:
        length = data.pad.length or width or max(map(len, rows))
        for index, row in enumerate(rows):
            if len(row) > length:
                raise wrong_length(index, length, "Shorten it in parse")
            rows[index] = _padded(row, length, data.pad)
    else:
        for index, row in enumerate(rows):
            if row.shape != rows[0].shape:
                raise wrong_length(index, len(rows[0]), "For rows of unequal length, set experiment.data.pad")
    return Batch(torch.stack(rows), _stacked_labels([label for _, label in parsed]))


def _padded(row: Tensor, length: int, pad: Padding) -> Tensor:
    missing = length - len(row)
    sides = (missing, 0) if pad.side == "left" else (0, missing)
    return torch.nn.functional.pad(row, sides, value=pad.value)


def _stacked_labels(labels: list[Any]) -> Tensor:
    stacked = torch.stack([torch.as_tensor(() if label is None else label) for label in labels])
    are_class_indexes = stacked.dim() == 1 and not stacked.is_floating_point()
    if are_class_indexes:
        return stacked.long()
    return stacked.float().reshape(len(labels), stacked[0].numel())
