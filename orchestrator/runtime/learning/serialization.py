"""Tensors to bytes and back. Nothing is pickled."""

import math
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.protocol.aggregation import Index


def to_file(tensors: dict[str, Tensor]) -> bytes:
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    content: bytes = safetensors.torch.save(copies)
    return content


def write_file(path: Path, tensors: dict[str, Tensor]) -> None:
    """For large tensors. It copies only those that share memory, which a file cannot express."""
    separate, storages = {}, set()
    for name, value in tensors.items():
        storage = value.untyped_storage()
        is_shared = storage.data_ptr() in storages or storage.nbytes() != value.nbytes
        separate[name] = value.detach().to("cpu", copy=is_shared).contiguous()
        storages.add(storage.data_ptr())
    safetensors.torch.save_file(separate, path)


def from_file(content: bytes | bytearray) -> dict[str, Tensor]:
    return safetensors.torch.load(bytes(content)) if content else {}


def index_of(tensors: dict[str, Tensor]) -> Index:
    """The widest types come first, so that each tensor is aligned in a message."""
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    return [(name, str(x.dtype).removeprefix("torch."), list(x.shape)) for name, x in ordered]


def index_bytes(index: Index) -> int:
    return sum(math.prod(shape) * int(getattr(torch, dtype).itemsize) for _, dtype, shape in index)


def shard_range(size: int, shard: int, shards: int) -> range:
    """Each server holds an equal part of every tensor."""
    quotient, remainder = divmod(size, shards)
    start = shard * quotient + min(shard, remainder)
    return range(start, start + quotient + (shard < remainder))


def to_message(index: Index, tensors: dict[str, Tensor], shard: int = 0, shards: int = 1) -> bytes:
    """One server's part of each tensor. A message has none of a file's copies and headers."""
    parts = []
    for name, _, _ in index:
        flat = tensors[name].detach().reshape(-1)
        if shards > 1:
            own = shard_range(len(flat), shard, shards)
            flat = flat[own.start : own.stop]
        if flat.numel():
            parts.append(flat.cpu().contiguous().view(torch.uint8).numpy().data)
    return b"".join(parts)


def from_message(index: Index, content: bytearray, shard: int = 0, shards: int = 1) -> dict[str, Tensor]:
    """The parts are flat, and share the message's memory."""
    parts = {}
    offset = 0
    for name, type_name, shape in index:
        dtype: torch.dtype = getattr(torch, type_name)
        count = len(shard_range(math.prod(shape), shard, shards))
        if count:
            parts[name] = torch.frombuffer(content, dtype=dtype, count=count, offset=offset)
        else:
            parts[name] = torch.empty(0, dtype=dtype)
        offset += count * dtype.itemsize
    return parts


def from_messages(index: Index, contents: list[bytearray]) -> dict[str, Tensor]:
    """Whole tensors, from every server's part."""
    shards = [from_message(index, content, shard, len(contents)) for shard, content in enumerate(contents)]
    tensors = {}
    for name, _, shape in index:
        pieces = [parts[name] for parts in shards]
        flat = torch.cat(pieces) if len(pieces) > 1 else pieces[0]  # `cat` would copy a lone piece.
        tensors[name] = flat.view(shape)
    return tensors
