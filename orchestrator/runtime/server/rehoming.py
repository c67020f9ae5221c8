"""A population's checkpoint, for other members than those that saved it. No I/O here."""

import copy
from dataclasses import replace

from orchestrator.protocol.population import STACK_NUMBERS, STACK_VALUES, home_of
from orchestrator.protocol.saved_state import PARTICIPANTS, LossSum, MemberState
from orchestrator.protocol.status import Counters
from orchestrator.protocol.tensor_files import Stored, under
from orchestrator.runtime.server.checkpoint import Checkpoint, lane_sizes
from orchestrator.runtime.server.history import History, summed
from orchestrator.runtime.server.teams import Team


def rehomed(checkpoint: Checkpoint, team: Team, history: History) -> Checkpoint:
    """Each participant's state goes to its new home. The first member takes over the counts of those that have gone."""
    notes = checkpoint.notes
    former = list(notes.lanes or ())
    if former == team.members:
        return checkpoint
    members = {name: copy.deepcopy(notes.members.get(name, MemberState())) for name in team.members}
    heir = team.members[0]
    for name, state in notes.members.items():
        if name not in members:
            _add_counts(members[heir], state)
            losses = dict(history.losses.get(name, {}))
            history.add_losses(heir, losses)
            history.add_losses(name, {epoch: LossSum(-each.loss, -each.rows) for epoch, each in losses.items()})
    for state in members.values():
        state.counts.progress = notes.progress
    servers = {}
    for name, server in notes.servers.items():
        keepers = {number: team.members.index(home_of(number, team.members)) for number in server.keepers}
        servers[name] = replace(server, clocks={}, turns={}, keepers=keepers)
    controls = replace(
        notes.controls,
        totals={name: state.log.total for name, state in members.items()},
        open_epochs={name: state.log.epochs for name, state in members.items()},
        kept_file=None,
    )
    notes = replace(notes, controls=controls, members=members, servers=servers, lanes=lane_sizes(team), absent=[])
    return replace(checkpoint, notes=notes, tensors=_moved(checkpoint, former, team.members))


def _add_counts(heir: MemberState, gone: MemberState) -> None:
    for source, batches in gone.position.taken.items():
        heir.position.taken[source] = heir.position.taken.get(source, 0) + batches
    heir.counts.iteration += gone.counts.iteration
    log, counters = heir.log, gone.log.counters
    log.total, log.epochs = log.total.plus(gone.log.total), summed([log.epochs, gone.log.epochs])
    added = {name: amount + log.counters.added.get(name, 0) for name, amount in counters.added.items()}
    log.counters = Counters(log.counters.added | added, counters.fixed | log.counters.fixed)


def _moved(checkpoint: Checkpoint, former: list[str], members: list[str]) -> dict[str, Stored]:
    prefixes = tuple(f"state/{name}/{PARTICIPANTS}" for name in former)
    tensors = {key: each for key, each in checkpoint.tensors.items() if not key.startswith(prefixes)}
    for prefix in prefixes:
        stacks = under(prefix, checkpoint.tensors)
        for key, numbers in under(STACK_NUMBERS, stacks).items():
            places: dict[str, list[int]] = {}
            for place, number in enumerate(numbers.content.cast("q")):
                places.setdefault(home_of(number, members), []).append(place)
            for name, own in places.items():
                own_key = f"{numbers.content.cast('q')[own[0]]}/{key.partition('/')[2]}"
                for kind in (STACK_NUMBERS, STACK_VALUES):
                    tensors[f"state/{name}/{PARTICIPANTS}{kind}{own_key}"] = _rows(stacks[kind + key], own)
    return tensors


def _rows(stack: Stored, places: list[int]) -> Stored:
    size = len(stack.content) // stack.shape[0]
    content = b"".join(stack.content[place * size : (place + 1) * size] for place in places)
    return Stored(stack.dtype, [len(places), *stack.shape[1:]], memoryview(content))
