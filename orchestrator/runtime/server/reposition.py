"""Where members start when they cannot simply go on from a checkpoint. No I/O here."""

import copy
import itertools
from collections import Counter
from dataclasses import replace

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.schedule import interleave
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.saved_state import LossSum, MemberState, Position, ServerState
from orchestrator.protocol.status import Status
from orchestrator.protocol.streaming import PoolPosition
from orchestrator.runtime.server.checkpoint import lane_sizes
from orchestrator.runtime.server.checkpoint_notes import CheckpointNotes
from orchestrator.runtime.server.history import History, Line
from orchestrator.runtime.server.teams import Team


def after_absence(team: Team, name: str, saved: MemberState, last: Status | None, turn: int) -> MemberState:
    """For a member that comes back when its group is at `turn`. `last` is what it said before it left."""
    state = copy.deepcopy(saved)
    done = state.position.done
    passed = sum(state.position.taken.values())
    if last and last.done is not None:
        done, passed = last.done, sum(last.done.values()) + sum((last.skipped or {}).values())
    if team.is_pooled or team.population:  # It has no place of its own in the data.
        state.position = Position(dict(done), turn=sum(done.values()))
        return state
    if team.rounds:  # It leaves out the rest of the round that it was in, so that its next is of whole passes.
        in_round = team.rounds.batches[name]
        due = divide_up(passed, in_round) * in_round if in_round else 0
    else:  # It may have trained beyond that turn, but those updates never counted.
        due = turn * team.batches(name) // team.turns if team.is_paced else turn
    taken = Counter(itertools.islice(interleave(team.counts[name]), due))
    skipped = {source: max(0, count - done.get(source, 0)) for source, count in taken.items()}
    state.position = Position(dict(taken), turn=_turn_after(team, name, taken.total()), skipped=skipped)
    if team.rounds:
        return state
    state.counts.turn, state.counts.extra_iterations = state.position.turn, 0
    every = team.group.every if team.group and not state.counts.is_by_epoch else 1
    state.counts.rounds = state.counts.last_update = (
        state.position.turn if state.counts.is_by_epoch else turn
    ) // every
    return state


def fitted_to(team: Team, saved: CheckpointNotes, history: History) -> CheckpointNotes:
    """For a team whose members may have other batches than at its checkpoint, as after `--without`.

    Its weights and optimizers carry over. Its places in the data do not, so it takes the unfinished epoch from its
    start, or under `rounds` goes on with the next round.
    """
    if saved.lanes is None:  # In format 1, members with rows of their own did not keep pace.
        is_same = not team.is_paced and {*saved.members, *saved.servers} == {*team.members, *team.servers}
    else:
        is_same = saved.lanes == lane_sizes(team)
    if is_same:
        return saved
    epoch, rounds = saved.progress.epoch, saved.progress.round
    if team.rounds:
        turn = rounds * team.rounds.turns_in_round
        epoch = turn // team.rounds.turns_in_epoch
    else:
        history.add(Line(repeats_from=epoch))
    members = {name: _member(team, name, saved, history) for name in team.members}
    if not team.rounds:
        turn = max(state.position.turn for state in members.values())
    progress = Progress(turn, epoch, rounds)
    consumed = sum(sum(state.position.taken.values()) for state in members.values())
    for state in members.values():
        state.counts.progress, state.counts.consumed = progress, consumed
    turns = {name: state.position.turn for name, state in members.items()}
    servers = {}
    for name in team.servers:
        server = saved.servers.get(name, ServerState())
        dropped = {member: count for member, count in server.dropped.items() if member in members}
        servers[name] = replace(
            server, consumed=consumed, progress=progress, turn=turn, clocks={}, turns=turns, dropped=dropped
        )
    controls = copy.deepcopy(saved.controls)
    controls.checked, controls.kept_file, controls.pools = progress, None, {}
    controls.totals = {name: state.log.total for name, state in members.items()}
    controls.open_epochs = {name: state.log.epochs for name, state in members.items()}
    for trigger in controls.triggers.values():
        trigger.loss_sum, trigger.samples = controls.total
    if team.is_pooled:
        lanes = team.lanes[team.holders(team.members)[0]]
        controls.pools = {source: PoolPosition(lane.batches(epoch)) for source, lane in lanes.items()}
    return replace(saved, progress=progress, controls=controls, members=members, servers=servers, absent=[])


def _member(team: Team, name: str, saved: CheckpointNotes, history: History) -> MemberState:
    state, epoch = copy.deepcopy(saved.members.get(name, MemberState())), saved.progress.epoch
    taken = {}
    for source, lane in team.lanes[name].items():
        target = lane.targets[lane.workers.index(name) if team.is_pooled else 0]
        taken[source] = lane.schedule.count(target, epoch)
    batches = sum(taken.values())
    turn = batches if team.rounds else _turn_after(team, name, batches)
    state.position, state.scores, state.clocks = Position(taken, turn=turn), {}, {}
    rounds = turn // team.group.every if team.group else 0
    state.counts = replace(
        state.counts, iteration=batches, turn=turn, extra_iterations=0, rounds=rounds, last_update=rounds
    )
    # A task that reads by epoch would otherwise be given the finished epochs again, empty.
    reads_by_epoch = any(each.counts.epoch is not None for each in saved.members.values())
    state.counts.epoch = epoch if reads_by_epoch else None
    if name in saved.absent:
        state.log.epochs = dict(saved.controls.open_epochs.get(name, {}))
    if not team.rounds:
        state.log.epochs = {number: loss for number, loss in state.log.epochs.items() if number < epoch}
    losses = [*history.losses.get(name, {}).values(), *state.log.epochs.values()]
    state.log.total = LossSum(sum(each.loss for each in losses), sum(each.rows for each in losses))
    state.log.curve = [
        point for point in state.log.curve if point.iteration <= (saved.progress.iteration if team.rounds else turn)
    ]
    return state


def _turn_after(team: Team, name: str, batches: int) -> int:
    return divide_up(batches * team.turns, team.batches(name)) if team.is_paced and batches else batches
