"""A team's checkpoint: one safetensors file with its weights, and each member's and server's own state."""

from dataclasses import dataclass
from typing import Any

from orchestrator.domain.codec import from_json, to_json
from orchestrator.domain.experiment import Phase
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.filenames import CHECKPOINT_FORMAT
from orchestrator.protocol.tensor_files import Stored, pack, prefixed, under, unpack
from orchestrator.runtime.server import format1
from orchestrator.runtime.server.control_state import ControlState
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.transport.untyped import Message

_OF_THE_TEAM = ("weights/", "best/")


@dataclass(frozen=True)
class Checkpoint:
    content: bytes
    tensors: dict[str, Stored]
    moment: Progress
    controls: ControlState
    parts: dict[str, dict[str, Any]]  # each member's and server's notes
    lanes: dict[str, dict[str, list[int]]] | None  # as `lanes_of` gave them; format 1 does not say

    @classmethod
    def read(cls, content: bytes) -> "Checkpoint":
        tensors, notes = unpack(content)
        if notes["format"] == 1:
            tensors, notes = format1.upgraded(tensors, notes)
        moment, controls = Progress(notes["iteration"], notes["epoch"]), from_json(ControlState, notes["controls"])
        return cls(content, tensors, moment, controls, notes["parts"], notes["lanes"])

    @classmethod
    def of(
        cls, states: dict[str, Message], phase: Phase, team: Team, now: Progress, state: ControlState
    ) -> "Checkpoint":
        tensors: dict[str, Stored] = {}
        for name, message in states.items():
            for key, tensor in unpack(message.payload)[0].items():
                tensors[key if key.startswith(_OF_THE_TEAM) else f"state/{name}/{key}"] = tensor
        notes = phase.data.weights_notes() | {
            "format": CHECKPOINT_FORMAT,
            "phase": phase.name,
            "iteration": now.iteration,
            "epoch": now.epoch,
            "controls": to_json(state),
            "parts": {name: message.fields["state"] for name, message in states.items()},
            "lanes": lanes_of(team),
        }
        return cls.read(pack(tensors, notes))

    def weights(self) -> bytes:
        return pack(under("weights/", self.tensors))

    def state(self, name: str, team: Team) -> bytes:
        tensors = under(f"state/{name}/", self.tensors)
        if name in team.holders:
            tensors |= prefixed("best/", under("best/", self.tensors))
        if team.is_pipeline:  # with other members, the stages are cut elsewhere
            for other in self.parts:
                optimizer = under(f"state/{other}/optimizer/", self.tensors)
                tensors |= prefixed("optimizer/", {key: x for key, x in optimizer.items() if "/" in key})
        return pack(tensors)


def lanes_of(team: Team) -> dict[str, dict[str, list[int]]]:
    """The batches and rows that each member has from each source. Saved places hold only while these stay."""
    return {
        member: {source: [team.counts[member][source], lane.rows] for source, lane in lanes.items()}
        for member, lanes in team.lanes.items()
    }


def weights_of(states: dict[str, Message], phase: Phase) -> bytes:
    tensors: dict[str, Stored] = {}
    for message in states.values():
        tensors |= under("weights/", unpack(message.payload)[0])
    return pack(tensors, phase.data.weights_notes())
