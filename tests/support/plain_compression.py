"""Compression with error feedback, by docs/compression.md and with no bytes. It needs the `torch` fixture."""

import math

import torch


def as_sent(vector, compression, shards=1):
    """What arrives of a vector."""
    if shards > 1:
        return torch.cat([as_sent(part, compression) for part in vector.tensor_split(shards)])
    if compression == "none":
        return vector.clone()
    if compression == "float16":
        scale = 2.0 ** (math.floor(math.log2(vector.abs().max())) - 14)
        return (vector / scale).half().float() * scale
    if compression == "int8":
        steps = [block.abs().max() / 127 for block in vector.split(256)]
        return torch.cat([(block / step).round() * step for block, step in zip(vector.split(256), steps, strict=True)])
    largest = vector.abs().topk(math.ceil(compression["top_k"] * len(vector))).indices
    return torch.zeros_like(vector).index_copy(0, largest, vector[largest])


class PlainGroup:
    """`module` has the weights as members know them, and `exact` as the server does."""

    def __init__(self, module, compression, shards=1):
        self.module, self._compression, self._shards = module, compression, shards
        self.exact = self.known().clone()
        self._left_out = {}

    def known(self):
        return torch.nn.utils.parameters_to_vector(self.module.parameters()).detach()

    def step(self, updates, optimizer):
        """`updates` has each member's vector and weight."""
        self.exact.grad = torch.zeros_like(self.exact)
        for member, (vector, weight) in updates.items():
            owed = vector + self._left_out.get(member, 0)
            sent = as_sent(owed, self._compression, self._shards)
            self._left_out[member] = owed - sent
            self.exact.grad += sent * weight / sum(weight for _, weight in updates.values())
        optimizer.step()
        known = self.known() + as_sent(self.exact - self.known(), self._compression, self._shards)
        torch.nn.utils.vector_to_parameters(known, self.module.parameters())
