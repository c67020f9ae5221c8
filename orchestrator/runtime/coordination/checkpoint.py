"""A team's checkpoint: one safetensors file with its weights, and each member's and server's own state."""

from typing import Any

from orchestrator.formats.tensors import Stored, pack, prefixed, under, unpack
from orchestrator.runtime.links.conversation import Message

FORMAT = 1


class Checkpoint:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._tensors, self.notes = unpack(content)

    @classmethod
    def of(cls, states: dict[str, Message], notes: dict[str, Any]) -> "Checkpoint":
        tensors: dict[str, Stored] = {}
        for name, state in states.items():
            own = unpack(state.payload)[0]
            tensors |= prefixed("weights/", under("weights/", own))
            tensors |= {f"state/{name}/{key}": each for key, each in own.items() if not key.startswith("weights/")}
        parts = {name: state.fields for name, state in states.items()}
        return cls(pack(tensors, {"format": FORMAT, **notes, "parts": parts}))

    def weights(self) -> bytes:
        return pack(under("weights/", self._tensors))

    def state(self, name: str) -> bytes:
        return pack(under(f"state/{name}/", self._tensors))
