"""A batch as models and tasks see it, and how it is made from what a source sends."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orchestrator.domain.experiment import Data
from orchestrator.runtime.host import RuntimeFault


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor  # a class index for each row; or rows of values, which have no columns if the data has no labels

    def to(self, device: str) -> "Batch":
        return Batch(self.features.to(device), self.labels.to(device))

    def rows(self, chosen: Any) -> "Batch":
        return Batch(self.features[chosen], self.labels[chosen])


def from_rows(payload: bytearray, data: Data) -> Batch:
    rows = torch.frombuffer(payload, dtype=torch.float32).view(-1, data.width)
    return Batch(rows[:, : data.features], rows[:, -1].long() if data.classes else rows[:, data.features :])


def from_records(
    payload: bytearray,
    data: Data,
    parse: Callable[[str], tuple[Sequence[float], Any]],
    width: int | None,
    is_private: bool,
) -> Batch:
    """Raw rows are lines of text, filled up with NULs. `width` is what the model takes, if that is known."""
    size = 4 * data.width
    records = [payload[start : start + size].rstrip(b"\0").decode() for start in range(0, len(payload), size)]
    parsed = [parse(record) for record in records]
    if not all(isinstance(each, tuple) and len(each) == 2 for each in parsed):
        raise RuntimeFault("the task's parse must return a pair: the features, and the label or None.")
    rows = [torch.as_tensor(features, dtype=torch.float32) for features, _ in parsed]
    if data.pad:
        width = data.pad.length or width or max(map(len, rows))
    for record, row in zip(records, rows, strict=True):
        if len(row) > width if data.pad and width else row.shape != rows[0].shape:
            fix = "Shorten it in parse" if data.pad else "For rows of unequal length, set experiment.data.pad"
            expected = width if data.pad else len(rows[0])
            which = "a record" if is_private else f"the record '{record[:60]}'"
            raise RuntimeFault(f"{which} gives {len(row)} features, not {expected}. {fix}.")
    if data.pad and width:
        sides = ((width - len(row), 0) if data.pad.side == "left" else (0, width - len(row)) for row in rows)
        rows = [torch.nn.functional.pad(row, side, value=data.pad.value) for row, side in zip(rows, sides, strict=True)]
    labels = torch.stack([torch.as_tensor(() if label is None else label) for _, label in parsed])
    is_index = labels.dim() == 1 and not labels.is_floating_point()
    return Batch(torch.stack(rows), labels.long() if is_index else labels.float().reshape(len(rows), labels[0].numel()))
