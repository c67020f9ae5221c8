"""One run under one scenario, and the verdict on it."""

import time
import traceback
from dataclasses import dataclass, field

from testbed.ring import BackgroundRun
from testbed.soak import checks
from testbed.soak.experiment import OPEN_GROUPS, choose_phases
from testbed.soak.injector import Injector

HANG_SECONDS = 150
SETTLE_SECONDS = 90
HANG, WRONG, LEFTOVER = "hangs", "wrong results", "leftovers"
FAILED, ROLLBACK = "needless failures", "needless rollbacks"
FAILURES = (HANG, WRONG, LEFTOVER, FAILED, ROLLBACK)


@dataclass
class Verdict:
    failures: list[tuple[str, str]] = field(default_factory=list)  # one of FAILURES, and the details
    # What the run went through. A soak in which nothing happened would prove nothing.
    events: list[str] = field(default_factory=list)


class Baseline:
    """What a cluster does when nothing goes wrong."""

    def __init__(self, cluster):
        self.result = BackgroundRun(cluster.project).result(HANG_SECONDS)
        assert self.result.ok, f"the undisturbed run failed: {self.result.record['error']}"
        wrong = list(checks.wrong_results(self.result, self.result))
        assert not wrong, f"the undisturbed run is wrong: {wrong}"
        self.batches = {phase["name"]: phase["batches"]["done"] for phase in self.result.record["phases"]}
        self.steps = cluster.take_steps()
        self.census = cluster.census()


class Trial:
    def __init__(self, cluster, baseline, scenario):
        self._cluster, self._baseline, self._scenario = cluster, baseline, scenario
        self._injector = Injector(cluster, scenario)
        self._verdict = Verdict()

    def perform(self):
        try:
            self._judge(self._run())
            self._await_health()
        except TimeoutError as error:
            self._fail(HANG, str(error) or f"the run had not ended after {HANG_SECONDS} s")
        except Exception:
            self._fail(FAILED, traceback.format_exc())
        self._verdict.events += [f"faults: {fault.action}" for fault in self._injector.struck]
        if self._injector.has_held_checkpoint:
            self._verdict.events.append("struck in a checkpoint")
        return self._verdict

    def _run(self):
        choose_phases(self._cluster.folder, self._scenario.phases)
        try:
            self._injector.before_run()
            run = BackgroundRun(self._cluster.project)
            self._injector.during_run(run, self._baseline.batches, HANG_SECONDS)
            result = run.result(HANG_SECONDS)
        finally:
            self._injector.restore_all()
        if result.ok or not self._scenario.is_fatal:
            return result
        self._await_health()
        if "--attach" in result.record["error"]:
            result = BackgroundRun(self._cluster.project, attach=True).result(HANG_SECONDS)
        if result.ok:
            return result
        self._verdict.events.append("ended with a server, and was resumed")
        return BackgroundRun(self._cluster.project, resume=True).result(HANG_SECONDS)

    def _judge(self, result):
        steps = self._cluster.take_steps()
        if not result.ok:
            self._fail(FAILED, result.record["error"])
            return
        complete = tuple(phase["name"] for phase in result.record["phases"] if phase["complete"])
        if complete != self._scenario.phases:
            self._fail(WRONG, f"the run is called ok, but its complete phases are {complete}")
        for text in checks.wrong_results(result, self._baseline.result):
            self._fail(WRONG, text)
        if steps is not None:
            for text in checks.needless_rollbacks(self._scenario, steps, self._baseline.steps):
                self._fail(ROLLBACK, text)
        self._verdict.events += sorted(_events_in(result))

    def _await_health(self):
        if unready := _once_empty(self._cluster.unready):
            raise TimeoutError(f"{SETTLE_SECONDS} s after the run, {'; '.join(unready)}")
        if extra := _once_empty(self._extra_processes):
            self._fail(LEFTOVER, f"processes beyond those of the healthy cluster: {extra}")

    def _extra_processes(self):
        healthy = self._baseline.census
        return {name: count - healthy[name] for name, count in self._cluster.census().items() if count > healthy[name]}

    def _fail(self, kind, details):
        self._verdict.failures.append((kind, details))


def _events_in(result):
    events = set()
    if any(phase["attempts"] > 1 for phase in result.record["phases"]):
        events.add("went back to a checkpoint")
    for group in checks.trained_in(result, OPEN_GROUPS):
        for absences in checks.missed_rounds(result, group).values():
            for _, last in absences:
                events.add("a member rejoined" if last < group.rounds else "a member stayed away")
    return events


def _once_empty(look):
    """What `look` gives once that is nothing, or at the deadline."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found
