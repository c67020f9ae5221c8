"""Compress a participant's updates with error feedback: what one leaves out is added to the next."""

from dataclasses import replace

from torch import Tensor

from orchestrator.domain.compression import Compression
from orchestrator.protocol.aggregation import GRADIENT
from orchestrator.runtime.learning.shared_weights import is_finite, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.encoding import ENCODED, decode, decode_part, encode
from orchestrator.runtime.transforms.update import Update


class Compress:
    """Changes go as they are, since a running variance with an error could fall below zero."""

    def __init__(self, compression: Compression, shards: int, residuals: Tensors) -> None:
        """It keeps what was left out in `residuals`, which are flat and on the CPU."""
        self._compression, self._shards, self._residuals = compression, shards, residuals

    def __call__(self, update: Update) -> Update:
        return replace(update, gradients={name: self._shortened(name, x) for name, x in update.gradients.items()})

    def _shortened(self, name: str, gradient: Tensor) -> Tensor:
        compression, shards = self._compression, self._shards
        if gradient.is_complex() or compression.encoded_bytes(gradient.numel(), shards) >= gradient.nbytes:
            return gradient
        owed = gradient.detach().flatten().to("cpu", wide_type(gradient.dtype), copy=True)
        if name in self._residuals and len(self._residuals[name]) == len(owed):
            owed += self._residuals[name]
        encoded = encode(compression, owed, shards)
        owed -= decode(compression, encoded, shards)
        if is_finite(owed):  # A robust aggregate leaves this update out, and the next ones must not suffer for it.
            self._residuals[name] = owed
        return encoded


def decompressed(compression: Compression | None, parts: Tensors) -> Tensors:
    """One shard's part of an update of the model, by its keys."""
    if not compression:
        return parts
    return {
        key: decode_part(compression, part) if key.startswith(GRADIENT) and part.dtype == ENCODED else part
        for key, part in parts.items()
    }
