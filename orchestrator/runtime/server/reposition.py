"""Resume a team whose members have other batches than at its checkpoint, as after `--without`.

Its weights and optimizers carry over. Its places in the data do not, so it takes the unfinished epoch from its start.
"""

import copy
from dataclasses import replace

from orchestrator.domain.codec import fields_to_json, from_json
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.orders import PoolPosition
from orchestrator.protocol.saved_state import MemberState, Position, ServerState
from orchestrator.runtime.server.checkpoint import Checkpoint, lanes_of
from orchestrator.runtime.server.teams import Team


def fitted_to(team: Team, saved: Checkpoint) -> Checkpoint:
    if saved.lanes is None:  # in format 1, members with rows of their own did not keep pace
        is_same = not team.is_paced and saved.parts.keys() == {*team.members, *team.servers}
    else:
        is_same = saved.lanes == lanes_of(team)
    return saved if is_same else _at_start_of_epoch(team, saved)


def _at_start_of_epoch(team: Team, saved: Checkpoint) -> Checkpoint:
    epoch = saved.moment.epoch
    members = {name: _member(team, name, saved) for name in team.members}
    consumed = sum(sum(state.position.taken.values()) for state in members.values())
    moment = Progress(max(state.position.turn for state in members.values()), epoch)
    for state in members.values():
        state.counts.moment, state.counts.consumed = moment, consumed
    parts = {name: fields_to_json(state) for name, state in members.items()}
    turns = {name: state.position.turn for name, state in members.items()}
    for name in team.servers:
        server = from_json(ServerState, saved.parts.get(name, {}))
        dropped = {member: count for member, count in server.dropped.items() if member in members}
        parts[name] = fields_to_json(
            replace(server, consumed=consumed, moment=moment, clocks={}, turns=turns, dropped=dropped)
        )
    controls = copy.deepcopy(saved.controls)
    controls.checked, controls.kept_file, controls.pools = moment, None, {}
    ledgers = [state.ledger for state in members.values() if state.ledger]
    for trigger in (controls.end, controls.validate, controls.checkpoint):
        trigger.loss_sum = sum(sum(ledger["losses"]) for ledger in ledgers)
        trigger.samples = sum(sum(ledger["samples"]) for ledger in ledgers)
    if team.is_pooled:
        lanes = team.lanes[team.holders[0]]
        controls.pools = {source: PoolPosition(lane.batches(epoch)) for source, lane in lanes.items()}
    return replace(saved, moment=moment, controls=controls, parts=parts)


def _member(team: Team, name: str, saved: Checkpoint) -> MemberState:
    state, epoch = from_json(MemberState, copy.deepcopy(saved.parts.get(name, {}))), saved.moment.epoch
    taken = {}
    for source, lane in team.lanes[name].items():
        target = lane.targets[lane.workers.index(name) if team.is_pooled else 0]
        taken[source] = lane.schedule.count(target, epoch)
    turn = batches = sum(taken.values())
    if team.is_paced and batches:
        turn = -(-batches * team.turns // team.batches(name))
    state.position, state.tally, state.clocks = Position(taken, turn=turn), {}, {}
    rounds = turn // team.group.every if team.group else 0
    counts = replace(state.counts, iteration=batches, turn=turn, extra_iterations=0, rounds=rounds, last_update=rounds)
    # A task that reads by epoch would otherwise be given the finished epochs again, empty.
    counts.epoch = (
        epoch if any(each.get("counts", {}).get("epoch") is not None for each in saved.parts.values()) else None
    )
    state.counts = counts
    if ledger := state.ledger:
        for key in ("losses", "samples"):
            ledger[key] = ledger[key][:epoch] + [0] * (team.epochs - epoch)
        ledger["curve"] = [point for point in ledger["curve"] if point[0] <= batches]
    return state
