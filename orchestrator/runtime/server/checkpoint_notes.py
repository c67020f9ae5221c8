"""What a checkpoint holds beside its tensors."""

from dataclasses import dataclass, field

from orchestrator.domain.codec import fields_to_json, from_json, to_json
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.filenames import CHECKPOINT_FORMAT
from orchestrator.protocol.saved_state import MemberState, ServerState
from orchestrator.runtime.server.control_state import ControlState

LaneSizes = dict[str, dict[str, tuple[int, int]]]  # the batches and rows that each member has from each source


@dataclass(frozen=True)
class CheckpointNotes:
    phase: str
    progress: Progress
    controls: ControlState
    members: dict[str, MemberState]
    servers: dict[str, ServerState]
    lanes: LaneSizes | None  # Saved places hold only while these stay. Format 1 does not say.
    absent: list[str] = field(default_factory=list)  # Their states are from earlier, if they have any.
    history_lines: int = 0

    def to_json(self) -> dict[str, object]:
        return {
            "format": CHECKPOINT_FORMAT,
            "phase": self.phase,
            **self.progress._asdict(),
            "controls": to_json(self.controls),
            "parts": {name: fields_to_json(state) for name, state in (self.members | self.servers).items()},
            "servers": list(self.servers),
            "lanes": self.lanes,
            "absent": self.absent,
            "history_lines": self.history_lines,
        }

    @classmethod
    def from_json(cls, notes: dict[str, object]) -> "CheckpointNotes":
        parts, servers = from_json(dict[str, object], notes["parts"]), from_json(list[str], notes["servers"])
        fields = {key: notes[key] for key in ("phase", "controls", "lanes", "absent", "history_lines")}
        fields["progress"] = [notes[key] for key in Progress._fields]
        fields["members"] = {name: part for name, part in parts.items() if name not in servers}
        fields["servers"] = {name: parts[name] for name in servers}
        return from_json(cls, fields)
