"""The main server's side of a private group. It keeps out of the results what tells of the rows or of the draws."""

from dataclasses import replace

from orchestrator.protocol import reports
from orchestrator.protocol.message import Received
from orchestrator.protocol.record import Batches
from orchestrator.protocol.saved_state import LogState, LossSum, ServerState
from orchestrator.protocol.score_totals import ScoreTotals
from orchestrator.protocol.status import GroupStatus
from orchestrator.protocol.tensor_files import pack, unpack
from orchestrator.runtime.server.checkpoint import BEST, WEIGHTS
from orchestrator.runtime.server.checkpoint_notes import CheckpointNotes
from orchestrator.runtime.server.teams import Team


class PrivateTeam:
    """Its batches and bytes are those that are to be expected of its rounds."""

    def __init__(self, team: Team) -> None:
        assert team.group and team.rounds
        self._team, self._plan = team, team.rounds
        self._in_round = team.group.fraction * (team.group.participants or sum(map(bool, team.lanes.values())))
        self.update_bytes = 0

    def screened(self, received: Received[reports.Report]) -> Received[reports.Report]:
        """Without the losses, scores and counters of training."""
        report = received.message
        if isinstance(report, reports.MemberResult):
            report = replace(report, log=LogState(), scores=ScoreTotals())
        elif isinstance(report, reports.CheckReached):
            exchanged = 2 * self._bytes_one_way(report.progress.round)
            report = replace(report, bytes=exchanged, total=LossSum(), finished_epochs={}, open_epochs={})
        return replace(received, message=report)

    def group_status(self, status: GroupStatus) -> GroupStatus:
        one_way = self._bytes_one_way(status.rounds)
        return replace(status, bytes_up=one_way, bytes_down=one_way)

    def lane_counts(self, member: str, rounds: int) -> dict[str, Batches]:
        """By source."""
        team, plan = self._team, self._plan
        own = team.planned * rounds / plan.count * plan.batches[member] / sum(plan.batches.values())
        counts = {source: round(own * lane.rows / team.rows(member)) for source, lane in team.lanes[member].items()}
        return {source: Batches(sent=count, done=count) for source, count in counts.items()}

    def batches(self, rounds: int) -> int:
        return sum(each.done for member in self._team.members for each in self.lane_counts(member, rounds).values())

    def _bytes_one_way(self, rounds: int) -> int:
        return round(rounds * self._in_round * self.update_bytes)


def without_own_state(team: Team, checkpoint: bytes) -> bytes:
    """What a private group's checkpoint keeps in the run's folder: all that follows from its noisy weights alone."""
    tensors, notes = unpack(checkpoint)
    if "parts" not in notes:  # It has only the weights.
        return checkpoint
    whole = CheckpointNotes.from_json(notes)
    # A server's own `turn` stays behind in a round that draws nobody, and so would tell of it.
    servers = {
        name: ServerState(
            progress=each.progress, turn=each.progress.iteration, missed=each.missed, optimizer_file=each.optimizer_file
        )
        for name, each in whole.servers.items()
    }
    kept = CheckpointNotes(
        whole.phase, whole.progress, whole.controls, {}, servers, whole.lanes, team.members, whole.history_lines
    )
    prefixes = (WEIGHTS, BEST, *(f"state/{name}/" for name in servers))
    return pack({name: each for name, each in tensors.items() if name.startswith(prefixes)}, notes | kept.to_json())
