"""Weights that reach the members as compressed differences.

A server keeps the exact values beside those that members have, and each step sends what it can of the gap between the
two. The members' values are the group's weights: those that are trained from, validated and saved.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from torch import Tensor

from orchestrator.domain.compression import Compression
from orchestrator.protocol.aggregation import DIFFERENCE, Entry, Index
from orchestrator.runtime.learning.serialization import index_bytes
from orchestrator.runtime.learning.shared_weights import is_finite, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.encoding import decode, decode_part, encode_part


def _advanced(value: Tensor, difference: Tensor) -> Tensor:
    """Servers and members both use this, and so agree in every bit."""
    return (value + difference.view(value.shape)).to(value.dtype)


@dataclass
class _Compressed:
    """A shard's part of one tensor. The sizes are for all shards together, so that all of them decide alike."""

    known: Tensor  # as members have it
    words: int  # in this part of a difference
    whole_bytes: int
    difference_bytes: int
    latest: deque[Tensor]  # the differences of so many steps as are shorter together than the tensor
    has_base: bool  # whether every member has the value that the next difference starts from


class Downlink:
    """A shard's side."""

    def __init__(self, compression: Compression, shards: int) -> None:
        self._compression, self._shards = compression, shards
        self._tensors: dict[str, _Compressed] = {}

    def follow(self, entry: Entry, value: Tensor, has_base: bool) -> None:
        """From now on the tensor goes as differences, if those are shorter."""
        name, count = entry[0], math.prod(entry[2])
        whole, difference = index_bytes([entry]), self._compression.encoded_bytes(count, self._shards)
        if name not in self._tensors and value.is_floating_point() and difference < whole:
            latest: deque[Tensor] = deque(maxlen=(whole - 1) // difference)
            words = self._compression.part_words(count, self._shards)
            self._tensors[name] = _Compressed(value.clone(), words, whole, difference, latest, has_base)

    def forget(self, name: str) -> None:
        self._tensors.pop(name, None)

    def before_step(
        self,
        values: Tensors,
        entries: Mapping[str, Entry],
        gradients: Tensors,
        changes: Tensors,
        moved: Collection[str],
    ) -> None:
        """What a task or a forward pass has changed goes exactly. `moved` are the tensors that have ever changed."""
        for name in changes.keys() & self._tensors.keys():
            known = self._tensors.pop(name).known
            if name not in gradients:  # The change alone must then give the new value, such as a pruned weight's 0.
                values[name].copy_(known)
        for name in gradients.keys() - changes.keys():
            self.follow(entries[name], values[name], has_base=name not in moved)

    def after_step(self, values: Tensors) -> None:
        for name, tensor in self._tensors.items():
            gap = values[name].to(wide_type(tensor.known.dtype)) - tensor.known
            if not is_finite(gap):  # An infinite weight that has stayed so is no difference.
                gap[values[name] == tensor.known] = 0
            encoded = encode_part(self._compression, gap, tensor.words)
            tensor.known = _advanced(tensor.known, decode_part(self._compression, encoded))
            if tensor.has_base:
                tensor.latest.append(encoded)
            tensor.has_base = True

    def known(self) -> Tensors:
        return {name: tensor.known for name, tensor in self._tensors.items()}

    def catch_up(self, index: Index, behind: int) -> tuple[Index, Tensors]:
        """The index for a member that is so many steps behind, and the differences that it now names."""
        entries, whole, differences = [], [], {}
        for entry in index:
            tensor = self._tensors.get(entry[0])
            if not tensor or behind > len(tensor.latest):
                whole.append(entry)
                continue
            for place in range(len(tensor.latest) - behind, len(tensor.latest)):
                key = f"{DIFFERENCE}{place}/{entry[0]}"
                entries.append((key, "int64", [tensor.words * self._shards]))
                differences[key] = tensor.latest[place]
        return entries + whole, differences

    def bytes_spared(self, behind: int) -> int:
        return sum(max(0, each.whole_bytes - behind * each.difference_bytes) for each in self._tensors.values())


class Mirror:
    """A member's side. It keeps the values as they came, whatever then happens to the module's."""

    def __init__(self, compression: Compression, shards: int) -> None:
        self._compression, self._shards = compression, shards
        self._values: Tensors = {}

    def values_of(self, received: Tensors) -> Tensors:
        """The new value of each tensor that a reply has anything for."""
        new = {}
        for key, tensor in received.items():
            if key.startswith(DIFFERENCE):
                name = key.partition("/")[2]
                tensor = _advanced(self._values[name], decode(self._compression, tensor, self._shards))
            else:
                name = key
            new[name] = self._values[name] = tensor
        return new
