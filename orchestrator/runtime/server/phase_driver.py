"""One phase, from the main server's side: start its teams, hand them their reports, and keep the deadlines."""

import time
from dataclasses import replace

from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.protocol import reports
from orchestrator.protocol.filenames import checkpoint_file, own_scores_file
from orchestrator.protocol.message import Received
from orchestrator.protocol.personal_files import joined
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.absence import Reduced, advice_on_absence, prediction_without
from orchestrator.runtime.server.accounting import account_for, done_by
from orchestrator.runtime.server.elastic_driver import ElasticDriver
from orchestrator.runtime.server.liveness import SILENT_SECONDS, Watch, listed, restarted
from orchestrator.runtime.server.orders import PhaseOrders
from orchestrator.runtime.server.own_scores import as_csv
from orchestrator.runtime.server.presence import LIVELY_SECONDS
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.sources import Sources
from orchestrator.runtime.server.summary import Summary
from orchestrator.runtime.server.team_driver import Stage, TeamDriver
from orchestrator.runtime.server.teams import Roster
from orchestrator.runtime.transport.endpoint import Endpoint

LOOK_SECONDS = 0.1


class Absent(Exception):
    """A prediction can be made without these, if it starts again."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


class PhaseDriver:
    def __init__(self, endpoint: Endpoint, run: Run, written: Phase, absent: set[str]) -> None:
        """`absent` are those that a prediction goes without."""
        self._run, self._written, self._absent = run, written, absent
        self._reduced = (prediction_without(run, written, absent) if absent else None) or Reduced(written)
        self._phase = phase = self._reduced.phase
        roster = Roster(run.experiment, phase, run.topology)
        names = (*(stream.source for stream in phase.streams), *roster.team_of)
        identities = {name: run.topology.identity(name) for name in names}
        self._leadership = leadership = endpoint.lead(identities, run.experiment.patience)
        orders = PhaseOrders(run, phase, roster)
        self._sources = Sources(leadership, orders)
        self._drivers = [
            (ElasticDriver if team.min_members else TeamDriver)(leadership, orders, self._sources, team)
            for team in roster.teams
        ]
        self._driver_of = {name: each for each in self._drivers for name in (*each.team.members, *each.team.servers)}
        self._summary = Summary(phase, self._drivers, leadership.members, orders.voters)
        self._watch = Watch(leadership, run.labels, run.experiment.patience, run.reporter.notice)
        self._watch.advise = lambda silent: advice_on_absence(run, silent, phase)
        self._started = self._finished = self._looked = 0.0
        self._advanced, self._motion = time.monotonic(), 0

    def drive(self) -> None:
        leadership, run = self._leadership, self._run
        run.reporter.phase_started(self._phase.name)
        run.reporter.phase_seconds = self._seconds
        leadership.watch = run.reporter.check_cancelled
        self._call_roll()
        while not all(driver.stage is Stage.DONE for driver in self._drivers):
            if time.monotonic() - self._looked >= LOOK_SECONDS:
                self._look()
            if received := leadership.poll(reports.Report, seconds=LOOK_SECONDS):
                self._on_report(received)
        self._finished = time.monotonic()
        self._call_roll()  # for the last counts of the traffic
        for driver in self._drivers:
            account_for(driver, run, leadership.members)
        self._tell_of_disputes()
        self._report_progress()
        if self._phase.trains:
            for driver in self._drivers:
                self._store_results(driver)

    def close(self) -> None:
        """End the conversation, and count what crossed the routers, whether or not the attempt succeeded."""
        self._leadership.close()
        if any(driver.team.draws_in_secret for driver in self._drivers):
            return  # The traffic would tell who was drawn.
        self._run.reporter.count_traffic(MAIN_SERVER, self._leadership.traffic())
        for name, traffic in self._leadership.members_traffic():
            self._run.reporter.count_traffic(name, traffic)

    def record(self, repeats: int, is_complete: bool) -> None:
        self._run.ledger.settle(self._phase.name)
        if not is_complete:
            for driver in self._drivers:
                driver.keeper.send_latest()
        attempts = 1 + repeats + max(driver.restarts for driver in self._drivers)
        record = self._summary.phase_record(self._seconds(), attempts, is_complete)
        absent = sorted({*record.absent, *self._reduced.left_out})
        groups = (self._run.workers[name].group for name in self._driver_of)
        personal = sorted({group.name for group in groups if group and group.personal})
        record = replace(record, absent=absent, unscored=self._reduced.unscored, personal=personal)
        self._run.reporter.phase_ended(record)

    def _store_results(self, driver: TeamDriver) -> None:
        team, reporter, standing = driver.team, self._run.reporter, driver.evaluator.final_standing
        weights = joined(driver.weights, standing.personal)
        self._run.weights[team.name] = weights
        reporter.store(checkpoint_file(self._phase.name, team.name), weights, replaces=driver.keeper.latest_file)
        if standing.scores:
            reporter.store(own_scores_file(self._phase.name, team.name), as_csv(standing.scores))
        if standing.absent:
            effects = ["older personal tensors"] if standing.personal else []
            effects += ["no scores on own rows"] if self._phase.participant_holdout else []
            names = listed(set(standing.absent), {name: name for name in standing.absent})
            reporter.notice(f"{team.name} has {' and '.join(effects)} of {names}, away when its weights were kept")

    def _call_roll(self) -> None:
        """It spares waiting for the next ping. Those who do not answer at once are left to `_look`."""
        heard = self._leadership.members
        self._leadership.roll_call(lambda name: heard[name].silence > LIVELY_SECONDS or heard[name].has_restarted)

    def _on_report(self, received: Received[reports.Report]) -> None:
        report, name = received.message, received.sender
        if isinstance(report, reports.LanesOpened):
            self._sources.note_serving(received.sender)
            name = report.workers[0]
        self._driver_of[name].on_report(received)
        if isinstance(report, reports.Ready):
            self._start_lanes()

    def _start_lanes(self) -> None:
        """At first all teams start together, so that the phase's time is that of its work."""
        if not self._started and all(driver.is_prepared for driver in self._drivers):
            self._started = time.monotonic()
        if self._started:
            for driver in self._drivers:
                driver.start_lanes()

    def _look(self) -> None:
        self._looked = time.monotonic()
        self._run.reporter.check_cancelled()
        self._sources.look(self._needed())
        setbacks = {driver: dead for driver in self._drivers if (dead := driver.look())}
        if setbacks:
            self._tell_of_setbacks(setbacks)
        if not self._phase.trains:
            self._look_for_absentees()
        self._watch.check_on(self._needed())
        self._check_motion()
        self._report_progress()

    def _needed(self) -> set[str]:
        return set[str]().union(*(driver.needed() for driver in self._drivers))

    def _look_for_absentees(self) -> None:
        heard = self._leadership.members
        gone = {name for name in heard if heard[name].silence > SILENT_SECONDS}
        gone.update(stream.source for stream in self._phase.streams if self._sources.refusal(stream.source))
        if gone:
            gone.update(name for name in heard if heard[name].silence > LIVELY_SECONDS)
            if prediction_without(self._run, self._written, self._absent | gone):
                raise Absent(gone)

    def _tell_of_setbacks(self, setbacks: dict[TeamDriver, set[str]]) -> None:
        death = restarted(set[str]().union(*setbacks.values()), self._run.labels)
        points = [point for driver in setbacks if (point := driver.restart_point())]
        text = f"{death}; repeating phase {self._phase.name} from "
        text += f"its last checkpoint ({', '.join(points[:5])})" if points else "its start"
        if len(setbacks) < len(self._drivers):
            names = {driver.team.name: driver.team.name for driver in setbacks}
            text += f", only for {listed(names, names)}"
        self._run.reporter.notice(text)

    def _tell_of_disputes(self) -> None:
        for name, vote in self._summary.votes().items():
            if vote.disputed:
                cause = f"the tiles of {name} disagree on the labels of {vote.disputed} samples"
                self._run.reporter.notice(f"{cause}, and those of its first member count. Check the streams' rows")

    def _report_progress(self) -> None:
        self._run.reporter.phase_progressed(self._summary.progress(self._seconds()), self._summary.dropped())

    def _seconds(self) -> float:
        return (self._finished or time.monotonic()) - self._started if self._started else 0.0

    def _check_motion(self) -> None:
        now, motion = time.monotonic(), self._leadership.moved
        for heard in self._leadership.members.values():
            motion += heard.status.moved + heard.status.iteration + sum((heard.status.done or {}).values())
        if motion != self._motion:
            self._advanced, self._motion = now, motion
        elif now - self._advanced > self._run.experiment.stall_timeout:
            raise RuntimeFault(
                f"nothing moved for {now - self._advanced:.0f} s, and {self._run.labels[self._furthest_behind()]} is "
                "furthest behind. See `deploy logs`, or raise experiment.stall_timeout."
            )

    def _furthest_behind(self) -> str:
        def standing(name: str) -> tuple[bool, float]:
            driver = self._driver_of[name]
            return name in driver.results, done_by(driver, name) / max(1, driver.team.batches(name))

        return min((name for driver in self._drivers for name in driver.active), key=standing)
