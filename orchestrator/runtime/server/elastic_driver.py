"""The way through a training phase of a group with `min_members`, whose members may leave and come back."""

import time

from orchestrator.protocol import reports
from orchestrator.protocol.aggregation import MemberLeft
from orchestrator.protocol.status import Status
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.liveness import SILENT_SECONDS, listed
from orchestrator.runtime.server.orders import TeamOrders
from orchestrator.runtime.server.preparation import Preparation
from orchestrator.runtime.server.team_driver import Stage, TeamDriver

RETRY_SECONDS = 5  # before a member that failed on its way back is asked again


class ElasticDriver(TeamDriver):
    """A member is let go only while enough others are there. Otherwise the group waits, as any other does."""

    def needed(self) -> set[str]:
        if self.stage is Stage.WAITING:  # It keeps the deadline for its members itself.
            return set(self.team.servers)
        if self.stage is Stage.DONE:
            return set()
        counted_on = (member for member in self.active if member not in self._returning)
        return {*self.team.servers, *(name for member in counted_on for name in self._presence.needs(member))}

    def status_of(self, member: str) -> Status:
        if member in self._last_status and self._leadership.members[member].status.done is None:
            return self._last_status[member]
        return super().status_of(member)

    def look(self) -> set[str]:
        if self.stage not in (Stage.WAITING, Stage.DONE):
            self._note_returns()
            self._let_go_of_the_lost()
        dead = super().look()
        if self.stage is Stage.RUNNING:
            self._invite_back()
        return dead

    def _wait(self, since_ping: int) -> None:
        super()._wait(since_ping)
        self._returning: dict[str, Preparation] = {}  # They are active, but the server has not heard from them yet.
        self._last_status: dict[str, Status] = {}
        self._left_at_ping: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._told: set[str] = set()

    def _starters(self) -> list[str]:
        presence, members = self._presence, self.team.members
        able = [name for name in members if presence.can_start(name, self._since_ping)]
        missing = {name: presence.silent(name) | presence.refusing(name) for name in members if name not in able}
        causes = set[str]().union(*missing.values())
        waited = time.monotonic() - self._waiting_since
        if presence.are_enough(able) and (all(missing.values()) or waited > 2 * SILENT_SECONDS):
            if missing:
                self._tell_of_absence(set(missing), causes, "starts")
            return able
        patience = self._run.experiment.patience
        cause = f"{self.team.name} has {len(able)} of the {self.team.min_members} members that it needs"
        if waited > max(patience, 2 * SILENT_SECONDS):
            raise RuntimeFault(f"{cause}: {self._explained(causes)}. See `deploy status`, or lower `min_members`.")
        if causes and not presence.are_enough(set(members) - {name for name in missing if missing[name]}):
            self._notice_once(f"{cause}: {self._explained(causes)}; waiting up to {patience:g} s")
        return []

    def _joined_members(self) -> set[str] | None:
        """Those that the server counts on. None until the group is under way."""
        joined = self.group_status().joined
        if joined is None:
            return None
        return {name for name in self.active if joined.get(name) == self._leadership.generation_of(name)}

    def _note_returns(self) -> None:
        back = (self._joined_members() or set()).intersection(self._returning)
        for name in back:
            del self._returning[name]
        if back:
            self._run.reporter.notice(f"{listed(back, self._run.labels)} joins {self.team.name} at its next round")

    def _let_go_of_the_lost(self) -> None:
        presence = self._presence
        causes = {
            name: presence.restarted(name) | presence.silent(name) | presence.refusing(name) for name in self.active
        }
        for name in self._returning:
            if error := self._leadership.members[name].status.error:
                self._notice_once(f"{self._run.labels[name]} cannot rejoin {self.team.name}: {error}")
                self._retry_at[name] = time.monotonic() + RETRY_SECONDS
                causes[name].add(name)
        lost = {name for name in causes if causes[name]}
        if not self._can_spare(lost):
            lost.intersection_update(self._returning)
            if not self._can_spare(lost, needs_enough=False):
                return
        if not lost:
            return
        if self._joined_members() is None:  # Before the first barrier the others may need what only they can send.
            self._start_again()
            return
        if known := lost.difference(self._returning):
            self._tell_of_absence(known, set[str]().union(*(causes[name] for name in known)), "goes on")
        self._let_go(lost)

    def _can_spare(self, lost: set[str], needs_enough: bool = True) -> bool:
        if not lost:
            return True
        if self.team.is_pooled and self._restarted().difference(self.team.members):
            return False  # Only a checkpoint knows which batches a source's pool had left.
        joined = self._joined_members()
        others = {name for name in (self.active if joined is None else joined) if name not in lost}
        others = set(filter(self._presence.is_lively, others))
        if self._final_status:  # Any one of those who finished has the weights.
            return any(self.team.lanes[name] for name in others)
        return not needs_enough or self._presence.are_enough(others)

    def _let_go(self, names: set[str]) -> None:
        for name in names:
            self._last_status[name] = self.status_of(name)
            self._returning.pop(name, None)
            self._invite_afresh(name)
        self.active = [name for name in self.active if name not in names]
        self.evaluator.on_left(names)
        self._finish_if_possible()

    def _invite_afresh(self, name: str) -> None:
        generation = self._leadership.start_afresh([name])
        self._left_at_ping[name] = self._leadership.pings + 1
        self._leadership.send(self.team.servers[0], MemberLeft(name, generation))
        self._drop_lanes([name], generation)

    def _invite_back(self) -> None:
        if self._joined_members() is None or self._final_status or self.evaluator.state.has_ended:
            return
        for name in set(self.team.members).difference(self.active):
            heard = self._leadership.members[name]
            # One that is silent for long gives up on the phase, and would not answer the same invitation again.
            if heard.has_restarted or (heard.has_answered and heard.silence > SILENT_SECONDS):
                self._invite_afresh(name)
            elif time.monotonic() < self._retry_at.get(name, 0):
                continue
            elif self._presence.can_start(name, self._left_at_ping.get(name, 0)):
                self._prepare_return(name)
            elif refusing := self._presence.refusing(name):
                self._notice_once(
                    f"{self._run.labels[name]} cannot rejoin {self.team.name}: {self._explained(refusing)}"
                )

    def _prepare_return(self, name: str) -> None:
        self.active = [each for each in self.team.members if each == name or each in self.active]
        self._presence.note_started(name)
        orders = TeamOrders(self._common, self.team, self.keeper.latest, self.active)
        states = {name: self._returning_state(name, self._last_status.get(name), self.group_status().turn)}
        measured = self._preparation.measured
        self._returning[name] = Preparation(self._leadership, orders, dict(states), is_late=True, measured=measured)

    def _on_preparing(self, sender: str, report: reports.Report) -> None:
        name = report.workers[0] if isinstance(report, reports.LanesOpened) else sender
        if name in self._returning:
            self._returning[name].on_report(sender, report)
        else:
            super()._on_preparing(sender, report)

    def _on_group_finished(self, report: reports.GroupFinished) -> None:
        """Whoever was still on its way back has come too late."""
        super()._on_group_finished(report)
        finishers = report.attendees or {}
        late = {name for name in self.active if finishers.get(name) != self._leadership.generation_of(name)}
        if late == set(self.active):
            self._start_again()
            return
        self._returning = {}
        self._let_go(late)

    def _tell_of_absence(self, members: set[str], causes: set[str], verb: str) -> None:
        names = listed(members, {name: name for name in members})
        self._run.reporter.notice(f"{self._explained(causes)}; {self.team.name} {verb} without {names}")

    def _explained(self, causes: set[str]) -> str:
        labels, heard = self._run.labels, self._leadership.members
        silent = {name for name in causes if heard[name].silence > SILENT_SECONDS}
        failed = {name for name in causes - silent if heard[name].status.error}
        parts = [f"{labels[name]} failed: {heard[name].status.error}" for name in sorted(failed)[:1]]
        if silent:
            parts.append(f"no answer from {listed(silent, labels)}")
        if dead := causes - silent - failed:
            parts.append(f"{listed(dead, labels)} died and was restarted")
        return ", and ".join(parts) or "some do not answer"

    def _notice_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._run.reporter.notice(text)
