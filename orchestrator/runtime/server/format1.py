"""Checkpoints of format 1, as today's. Their optimizers' vectors are split where the model is known, on the workers."""

from typing import Any

from orchestrator.domain.codec import fields_to_json
from orchestrator.domain.triggers import Progress, TriggerInputs
from orchestrator.protocol.orders import PoolPosition
from orchestrator.protocol.saved_state import Counts, MemberState, Position, ServerState
from orchestrator.protocol.tensor_files import Stored, under
from orchestrator.runtime.server.control_state import ControlState, TriggerState


def upgraded(tensors: dict[str, Stored], notes: dict[str, Any]) -> tuple[dict[str, Stored], dict[str, Any]]:
    members = {name: part for name, part in notes["parts"].items() if "position" in part}
    servers = {name: part for name, part in notes["parts"].items() if name not in members}
    parts = {name: fields_to_json(_member(part)) for name, part in members.items()}
    for name, part in servers.items():
        turns = {member: sum(each["position"].values()) for member, each in members.items()}
        state = ServerState(part["rounds"], part["consumed"], Progress(*part["moment"]), part["clocks"], turns)
        parts[name] = fields_to_json(state) | {"dropped": part["dropped"]}
    controls = fields_to_json(_controls(notes["referee"]))
    return _with_whole_states(tensors, list(servers)), notes | {"controls": controls, "parts": parts, "lanes": None}


def _member(part: dict[str, Any]) -> MemberState:
    counts = Counts(
        iteration=part["iteration"],
        turn=part["iteration"],
        epoch=part["epoch"],
        moment=Progress(*part["moment"]),
        consumed=part["consumed"],
    )
    position = Position(part["position"], turn=sum(part["position"].values()))
    return MemberState(position, counts, part["ledger"], part["tally"], part["clocks"], part["random"])


def _controls(referee: dict[str, Any]) -> ControlState:
    standing = TriggerInputs(*referee["standing"])
    loss_sum, samples = referee["totals"]
    end, validate, checkpoint = (
        TriggerState(loss_sum, samples, standing.loss, referee["best"], standing.stale) for _ in range(3)
    )
    return ControlState(
        checked=Progress(*referee["checked"]),
        end=end,
        validate=validate,
        checkpoint=checkpoint,
        score=standing.score,
        validations=referee["validations"],
        has_ended=bool(referee.get("ended")),
        kept_file=referee.get("file"),
        pools={source: PoolPosition(first, tuple(later)) for source, (first, later) in referee["pools"].items()},
    )


def _with_whole_states(tensors: dict[str, Stored], servers: list[str]) -> dict[str, Stored]:
    """Each server had a stretch of one vector. Now it has a part of every tensor, so it needs the whole to choose."""
    shards = [under(f"state/{server}/", tensors) for server in servers]
    whole = dict(tensors)
    for slot, first in shards[0].items() if shards else ():
        if first.shape:
            content = memoryview(b"".join(shard[slot].content for shard in shards))
            joined = Stored(first.dtype, [sum(shard[slot].shape[0] for shard in shards)], content)
            whole |= {f"state/{server}/{slot}": joined for server in servers}
    return whole
