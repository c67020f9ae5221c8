"""Checkpoints of format 1, as today's. Their optimizers' vectors are split where the model is known, on the workers."""

from typing import TypedDict

from orchestrator.domain.codec import from_json
from orchestrator.domain.triggers import Progress, TriggerInputs
from orchestrator.protocol.generator_states import GeneratorStates
from orchestrator.protocol.record import Validation
from orchestrator.protocol.record_json import part_from_json
from orchestrator.protocol.saved_state import Counts, CurvePoint, LogState, LossSum, MemberState, Position, ServerState
from orchestrator.protocol.score_totals import ScoreTotals
from orchestrator.protocol.status import Counters
from orchestrator.protocol.streaming import PoolPosition
from orchestrator.protocol.tensor_files import Stored, under
from orchestrator.runtime.server.checkpoint_notes import CheckpointNotes
from orchestrator.runtime.server.control_state import ControlState, TriggerState


class _Log(TypedDict):
    losses: list[float]
    samples: list[int]
    added: dict[str, float]
    set: dict[str, float]
    curve: list[tuple[int, float, int, int]]
    stride: int
    scored: int


class _Member(TypedDict):
    position: dict[str, int]
    iteration: int
    epoch: int | None
    moment: tuple[int, int]
    consumed: int
    ledger: _Log
    tally: ScoreTotals
    clocks: dict[str, int]
    random: object


class _Server(TypedDict):
    rounds: int
    consumed: int
    moment: tuple[int, int]
    clocks: dict[str, dict[str, int]]
    dropped: dict[str, int]


class _Controls(TypedDict, total=False):
    checked: tuple[int, int]
    standing: tuple[float | None, float | None, int]
    totals: tuple[float, int]
    best: float | None
    validations: list[object]
    ended: bool
    file: str | None
    pools: dict[str, tuple[int, list[int]]]


def upgraded(tensors: dict[str, Stored], notes: dict[str, object]) -> tuple[dict[str, Stored], CheckpointNotes]:
    parts = from_json(dict[str, dict[str, object]], notes["parts"])
    members = {name: _member(from_json(_Member, part)) for name, part in parts.items() if "position" in part}
    turns = {name: state.position.turn for name, state in members.items()}
    servers = {name: _server(from_json(_Server, part), turns) for name, part in parts.items() if name not in members}
    rounds = max((server.progress.round for server in servers.values()), default=0)
    progress = from_json(Progress, [notes["iteration"], notes["epoch"], rounds])
    controls = _controls(from_json(_Controls, notes["referee"]))
    controls.totals = {name: state.log.total for name, state in members.items()}
    controls.open_epochs = {name: state.log.epochs for name, state in members.items()}
    controls.validated_at = max((each.iteration for each in validations(notes)), default=None)
    upgraded_notes = CheckpointNotes(str(notes["phase"]), progress, controls, members, servers, lanes=None)
    return _with_whole_states(tensors, list(servers)), upgraded_notes


def validations(notes: dict[str, object]) -> list[Validation]:
    """Format 1 had them in each checkpoint."""
    return [part_from_json(Validation, each) for each in from_json(_Controls, notes["referee"])["validations"]]


def _member(part: _Member) -> MemberState:
    counts = Counts(
        iteration=part["iteration"],
        turn=part["iteration"],
        epoch=part["epoch"],
        progress=Progress(*part["moment"]),
        consumed=part["consumed"],
    )
    position = Position(part["position"], turn=sum(part["position"].values()))
    generators = from_json(GeneratorStates, part["random"])
    return MemberState(position, counts, _log(part["ledger"]), part["tally"], part["clocks"], generators)


def _log(log: _Log) -> LogState:
    epochs = enumerate(map(LossSum, log["losses"], log["samples"]))
    return LogState(
        total=LossSum(sum(log["losses"]), sum(log["samples"])),
        epochs={epoch: loss for epoch, loss in epochs if loss.rows},
        counters=Counters(log["added"], log["set"]),
        curve=[CurvePoint(*point) for point in log["curve"]],
        stride=log["stride"],
        scored_epoch=log["scored"],
    )


def _server(part: _Server, turns: dict[str, int]) -> ServerState:
    progress = Progress(*part["moment"], part["rounds"])
    return ServerState(part["consumed"], progress, clocks=part["clocks"], turns=turns, dropped=part["dropped"])


def _controls(saved: _Controls) -> ControlState:
    inputs = TriggerInputs(*saved["standing"])
    loss_sum, samples = saved["totals"]
    return ControlState(
        checked=Progress(*saved["checked"]),
        triggers={
            key: TriggerState(loss_sum, samples, inputs.loss, saved["best"], inputs.stale)
            for key in ("end", "validation", "checkpoint")
        },
        score=inputs.score,
        has_ended=bool(saved.get("ended")),
        kept_file=saved.get("file"),
        pools={source: PoolPosition(first, tuple(later)) for source, (first, later) in saved["pools"].items()},
    )


def _with_whole_states(tensors: dict[str, Stored], servers: list[str]) -> dict[str, Stored]:
    """Each server had a stretch of one vector. Now it has a part of every tensor, so it needs the whole to choose."""
    if not servers:
        return tensors
    shards = [under(f"state/{server}/", tensors) for server in servers]
    whole = dict(tensors)
    for slot, first in shards[0].items():
        if first.shape:
            content = memoryview(b"".join(shard[slot].content for shard in shards))
            joined = Stored(first.dtype, [sum(shard[slot].shape[0] for shard in shards)], content)
            whole |= {f"state/{server}/{slot}": joined for server in servers}
    return whole
