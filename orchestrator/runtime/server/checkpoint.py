"""A team's checkpoint: one safetensors file with its weights, and each member's and server's own state."""

from dataclasses import dataclass, field

from orchestrator.protocol.record import Validation
from orchestrator.protocol.tensor_files import Stored, pack, prefixed, under, unpack
from orchestrator.runtime.server import format1
from orchestrator.runtime.server.checkpoint_notes import CheckpointNotes, LaneSizes
from orchestrator.runtime.server.teams import Team

WEIGHTS, BEST = "weights/", "best/"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Stored]
    notes: CheckpointNotes
    validations: list[Validation] = field(default_factory=list)  # Only format 1 holds them.

    @classmethod
    def read(cls, content: bytes) -> "Checkpoint":
        tensors, notes = unpack(content)
        if notes["format"] == 1:
            return cls(*format1.upgraded(tensors, notes), format1.validations(notes))
        return cls(tensors, CheckpointNotes.from_json(notes))

    def weights(self) -> bytes:
        return pack(under(WEIGHTS, self.tensors))

    def tensors_of(self, name: str) -> dict[str, Stored]:
        return under(f"state/{name}/", self.tensors)

    def state_file(self, name: str, team: Team, keeps_best: bool) -> bytes:
        """What a member or a server starts from, beside the weights."""
        tensors = self.tensors_of(name)
        if keeps_best:
            tensors |= prefixed(BEST, under(BEST, self.tensors))
        if team.is_staged:  # With other members, the stages are cut elsewhere.
            for other in self.notes.members:
                optimizer = under("optimizer/", self.tensors_of(other))
                tensors |= prefixed("optimizer/", {key: each for key, each in optimizer.items() if "/" in key})
        return pack(tensors)


def as_checkpoint_tensors(name: str, own: dict[str, Stored]) -> dict[str, Stored]:
    """The weights and the best weights are the team's, whichever member sent them."""
    return {key if key.startswith((WEIGHTS, BEST)) else f"state/{name}/{key}": each for key, each in own.items()}


def lane_sizes(team: Team) -> LaneSizes:
    return {
        member: {source: (team.counts[member][source], lane.rows) for source, lane in lanes.items()}
        for member, lanes in team.lanes.items()
    }
