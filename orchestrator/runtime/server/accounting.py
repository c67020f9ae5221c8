"""Count a team's batches. A run is ok only if each that was sent has come, and each that was planned is explained."""

from orchestrator.protocol.record import Batches
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.team_driver import TeamDriver
from orchestrator.runtime.transport.roles import Member


def batches(sent: int, done: int) -> Batches:
    return Batches(sent, done, lost=sent - done)


def lane_counts(driver: TeamDriver, member: str, heard: dict[str, Member]) -> dict[str, Batches]:
    """By source. The source counts what it sent, and the worker what came."""
    result, status = driver.results.get(member), driver.status_of(member)
    counts = {}
    for source in driver.team.lanes[member]:
        if result:  # What was sent ahead and came, but was not needed any more, is skipped and not lost.
            done = result.done.get(source, 0)
            counts[source] = batches(result.sent[source] - (result.received.get(source, 0) - done), done)
            continue
        done = (status.done or {}).get(source, 0)
        sent = (heard[source].status.sent or {}).get(member, 0) - (status.skipped or {}).get(source, 0)
        # The source's last word can be older than its worker's. What an absent member never took is skipped.
        counts[source] = batches(max(sent, done) if member in driver.active else done, done)
    return counts


def done_by(driver: TeamDriver, member: str) -> int:
    result = driver.results.get(member)
    return sum((result.done if result else driver.status_of(member).done or {}).values())


def planned_for(driver: TeamDriver) -> int:
    """Under `rounds` it depends on who is drawn, so it is estimated from the rounds so far."""
    team = driver.team
    if not team.rounds:
        return team.planned
    if driver.private:
        return driver.private.batches(driver.group_status().rounds if driver.weights else team.rounds.count)
    done, rounds = sum(done_by(driver, name) for name in team.members), driver.group_status().rounds
    if driver.weights or rounds >= team.rounds.count:
        return done
    return max(done, round(done * team.rounds.count / rounds) if rounds > 2 else team.planned)


def account_for(driver: TeamDriver, run: Run, heard: dict[str, Member]) -> None:
    team, has_ended = driver.team, driver.evaluator.state.has_ended
    for member in driver.results:
        for source, counts in lane_counts(driver, member, heard).items():
            if counts.lost:
                cause = f"{source} counts {counts.sent} batches for {member}, which counts {counts.done}"
                raise RuntimeFault(f"{cause}. Run again, and report this bug.")
    if team.rounds:
        planned, unit = team.rounds.count, "rounds"
        left = planned - driver.group_status().rounds
    elif driver.evaluator.state.has_had_absences:
        return
    else:
        planned, unit = team.planned, "batches"
        left = planned - sum(sum(result.done.values()) + result.skipped for result in driver.results.values())
    if left > 0 and run.workers[team.members[0]].model.task and not has_ended:
        cause = f"the task of {team.name} returned with {left} of {planned} {unit} unread"
        if team.is_private:
            raise RuntimeFault(f"{cause}, and `privacy` does not protect when a task stops. Have it read all batches.")
        run.reporter.notice(cause)
    elif left < 0 or (left and not has_ended):
        raise RuntimeFault(f"{team.name} is {left} short of its {planned} {unit}. Report this bug.")
