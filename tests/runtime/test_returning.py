"""Where a member stands among its batches when it comes back."""

import pytest

from orchestrator.domain.topology import Group
from orchestrator.protocol.orders import RoundPlan
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.status import Status
from orchestrator.runtime.server.reposition import after_absence
from orchestrator.runtime.server.teams import Team


def position(done, turn, **more):
    team = Team("g", ["large", "small"], Group("g", "parameter_server", 1), is_paced=True, **more)
    team.counts = {"large": {"s": 40}, "small": {"s": 20}}
    return after_absence(team, "small", MemberState(), Status(done={"s": done}), turn).position


@pytest.mark.parametrize(("done", "turn", "taken", "skipped"), [(3, 21, 10, 7), (4, 8, 4, 0), (5, 8, 4, 0)])
def test_it_goes_on_at_its_groups_turn_even_if_it_had_trained_beyond(done, turn, taken, skipped):
    found = position(done, turn)
    assert (found.taken, found.skipped, found.turn) == ({"s": taken}, {"s": skipped}, 2 * taken)


@pytest.mark.parametrize(("done", "taken"), [(4, 4), (5, 8), (7, 8)])
def test_under_rounds_it_goes_on_with_a_whole_round(done, taken):
    found = position(done, 30, rounds=RoundPlan(5, 8, 4, {"large": 8, "small": 4}))
    assert (found.taken, found.done) == ({"s": taken}, {"s": done})
