"""A flat tensor in fewer bytes, and back. Whoever decodes the same words gets the same bits.

What is not finite decodes as something that is not finite either.
"""

import math

import numpy
import torch
from torch import Tensor

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.compression import BLOCK, Compression
from orchestrator.runtime.learning.serialization import shard_range

ENCODED = torch.int64  # No gradient has this type, so it tells an encoded one from one that goes as it is.
_HALF_EXPONENT = 15  # float16 holds every number below 2 to this power
_LEAST_EXPONENT = -126  # of a float32 with full precision


def encode_part(compression: Compression, part: Tensor, words: int) -> Tensor:
    """`part` is flat and on the CPU."""
    encoded = torch.zeros(words, dtype=ENCODED)
    encoded[0] = len(part)
    if not len(part):
        return encoded
    part = part.float()
    if compression.type == "float16":
        fields = _as_float16(part)
    elif compression.type == "int8":
        fields = _as_int8(part)
    else:
        fields = _largest(part, compression.kept(len(part)))
    room = encoded[1:].view(torch.uint8)
    for field in fields:
        room[: field.nbytes] = field.view(torch.uint8)
        room = room[field.nbytes :]
    return encoded


def decode_part(compression: Compression, encoded: Tensor) -> Tensor:
    """As float32."""
    count = int(encoded[0])
    if not count:
        return torch.empty(0)
    floats = encoded[1:].view(torch.float32)
    if compression.type == "float16":
        return floats[1:].view(torch.float16)[:count].float().mul_(floats[0])
    if compression.type == "int8":
        blocks = divide_up(count, BLOCK)
        levels = _in_blocks(floats[blocks:].view(torch.int8)[:count])
        return levels.mul_(floats[:blocks, None]).flatten()[:count]
    kept = compression.kept(count)
    decoded = torch.zeros(count)
    decoded[floats[kept : 2 * kept].view(torch.int32)] = floats[:kept]
    return decoded


def encode(compression: Compression, flat: Tensor, shards: int) -> Tensor:
    """The parts are equally long, so each shard's share of the result is its own part."""
    words = compression.part_words(len(flat), shards)
    ranges = (shard_range(len(flat), shard, shards) for shard in range(shards))
    return torch.cat([encode_part(compression, flat[own.start : own.stop], words) for own in ranges])


def decode(compression: Compression, encoded: Tensor, shards: int) -> Tensor:
    parts = [decode_part(compression, part) for part in encoded.chunk(shards)]
    return torch.cat(parts) if shards > 1 else parts[0]


def _as_float16(part: Tensor) -> list[Tensor]:
    """A power of two first brings the numbers into float16's narrow range, which costs no precision."""
    _, exponent = math.frexp(part.abs().max().item())
    scale = 2.0 ** max(exponent - _HALF_EXPONENT, _LEAST_EXPONENT)
    return [torch.tensor([scale], dtype=torch.float32), (part / scale).half()]


def _as_int8(part: Tensor) -> list[Tensor]:
    blocks = _in_blocks(part)
    scales = (torch.maximum(blocks.amax(dim=1), -blocks.amin(dim=1)) / 127).clamp_(min=2.0**_LEAST_EXPONENT)
    levels = blocks.div_(scales[:, None]).round_().to(torch.int8)
    return [scales, levels.flatten()[: len(part)]]


def _in_blocks(flat: Tensor) -> Tensor:
    """A float32 copy, whose last row is filled with zeros."""
    blocks = torch.empty(divide_up(len(flat), BLOCK) * BLOCK, dtype=torch.float32)
    blocks[: len(flat)] = flat
    blocks[len(flat) :] = 0
    return blocks.view(-1, BLOCK)


def _largest(part: Tensor, kept: int) -> list[Tensor]:
    """Of equal numbers, the first go. NumPy's partition takes a fraction of the time and memory of `topk`."""
    sizes = part.abs().nan_to_num_(nan=math.inf, posinf=math.inf).numpy()
    least = numpy.partition(sizes, -kept)[-kept]
    places = numpy.flatnonzero(sizes > least)
    ties = numpy.flatnonzero(sizes == least)[: kept - len(places)]
    chosen = torch.from_numpy(numpy.concatenate([places, ties]))
    return [part[chosen], chosen.int()]
