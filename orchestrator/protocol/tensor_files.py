"""Take safetensors files apart and put them together, where there is neither PyTorch nor NumPy."""

import json
from typing import Any, NamedTuple


class Stored(NamedTuple):
    dtype: str
    shape: list[int]
    content: memoryview


def unpack(file: bytes | bytearray) -> tuple[dict[str, Stored], dict[str, Any]]:
    """The tensors, and the notes that `pack` was given. Raises ValueError if it is no such file."""
    start = 8 + int.from_bytes(file[:8], "little")
    try:
        header, body = json.loads(file[8:start]), memoryview(file)[start:]
        notes = json.loads((header.pop("__metadata__", None) or {}).get("deploy", "{}"))
        if max((each["data_offsets"][1] for each in header.values()), default=0) != len(body):
            raise ValueError("it is cut short")
        parts = ((name, each, body[slice(*each["data_offsets"])]) for name, each in header.items())
        return {name: Stored(each["dtype"], each["shape"], content) for name, each, content in parts}, notes
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("its header is damaged") from error


def pack(tensors: dict[str, Stored], notes: dict[str, Any] | None = None) -> bytes:
    header: dict[str, Any] = {"__metadata__": {"deploy": json.dumps(notes)}} if notes else {}
    # The widest first, so that each starts at a multiple of its width.
    names, end = (
        sorted(
            tensors, key=lambda name: (not tensors[name].dtype.endswith("64"), "32" not in tensors[name].dtype, name)
        ),
        0,
    )
    for name in names:
        dtype, shape, content = tensors[name]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(content)]}
        end += len(content)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(tensors[name].content for name in names)])


def under(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: each for name, each in tensors.items()}


def weights_in(file: bytes) -> bytes:
    """A checkpoint will do as a weights file."""
    tensors, notes = unpack(file)
    if "parts" not in notes:
        return file
    return pack(
        under("weights/", tensors), {key: notes[key] for key in ("classes", "features", "labels") if key in notes}
    )
