"""Take safetensors files apart and put them together, where there is neither PyTorch nor NumPy."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict, TypeVar

from orchestrator.domain.codec import from_json
from orchestrator.domain.experiment import Data
from orchestrator.protocol.fit import Fit

T = TypeVar("T")
_SIZE_BYTES = 8  # The header's length comes first.


class Stored(NamedTuple):
    dtype: str
    shape: list[int]
    content: memoryview


class WeightsNotes(TypedDict, total=False):
    """What a weights file says of itself."""

    classes: Sequence[str]  # of the data that it was trained on, as are the two lists of columns
    features: Sequence[str]
    labels: Sequence[str]
    loss_statistics: Fit  # of the rows as a task's hooks gave them, for the phases that only score
    swapped_layers: dict[str, str]  # the kind of each layer that a task replaced in training
    personal: Sequence[str]  # the tensors that it lacks, since each participant has its own
    privacy: object  # the charges that went into it, if it was trained with privacy
    privacy_holdings: object  # how the rows were split among the participants then


def unpack(file: bytes | bytearray) -> tuple[dict[str, Stored], dict[str, object]]:
    """The tensors, and the notes that `pack` was given. Raises ValueError if it is no such file."""
    start = _SIZE_BYTES + int.from_bytes(file[:_SIZE_BYTES], "little")
    body = memoryview(file)[start:]
    try:
        header = json.loads(file[_SIZE_BYTES:start])
        metadata = header.pop("__metadata__", None) or {}
        notes = dict(json.loads(metadata.get("deploy", "{}")))
        if max((entry["data_offsets"][1] for entry in header.values()), default=0) != len(body):
            raise ValueError("it is cut short")
        tensors = {
            name: Stored(entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
            for name, entry in header.items()
        }
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("its header is damaged") from error
    return tensors, notes


def pack(tensors: dict[str, Stored], notes: Mapping[str, object] | None = None) -> bytes:
    header: dict[str, object] = {"__metadata__": {"deploy": json.dumps(notes)}} if notes else {}
    # The widest come first, so that each starts at a multiple of its width.
    names = sorted(tensors, key=lambda name: (_width_rank(tensors[name].dtype), name))
    end = 0
    for name in names:
        dtype, shape, content = tensors[name]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(content)]}
        end += len(content)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _SIZE_BYTES)
    return b"".join([len(text).to_bytes(_SIZE_BYTES, "little"), text, *(tensors[name].content for name in names)])


def _width_rank(dtype: str) -> int:
    return 0 if dtype.endswith("64") else 1 if "32" in dtype else 2


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: each for name, each in tensors.items()}


def data_notes(data: Data) -> WeightsNotes:
    return WeightsNotes(classes=data.classes, features=data.feature_names, labels=data.target_names)


def weights_notes(file: bytes) -> WeightsNotes:
    """Of a weights file or a checkpoint."""
    _, notes = unpack(file)
    return from_json(WeightsNotes, {key: notes[key] for key in WeightsNotes.__annotations__ if key in notes})


def weights_in(file: bytes) -> bytes:
    """A checkpoint will do as a weights file."""
    tensors, notes = unpack(file)
    return pack(under("weights/", tensors), weights_notes(file)) if "parts" in notes else file
