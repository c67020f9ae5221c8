"""Stages a scenario's faults on a running cluster, and ends them."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from orchestrator.errors import DeployError
from testbed.processes import worker_process
from testbed.soak.experiment import CLIENT_OF, DEVICES

RETRY_SECONDS = 0.5  # between attempts on a target that is restarting
HOLD_SECONDS = 0.3  # for which a checkpoint stays half written after the faults have landed


class Injector:
    def __init__(self, cluster, scenario):
        self._cluster, self._scenario = cluster, scenario
        self._frozen_workers = {}
        self._unrestored = set()
        self.struck = []  # the faults that found their target
        self.has_held_checkpoint = False

    def before_run(self):
        if self._scenario.phase is None:
            for fault in self._scenario.faults:
                self._strike(fault)

    def during_run(self, run, batches, seconds):
        """`batches` has each phase's count in an undisturbed run. Faults that last for good are left in place."""
        scenario = self._scenario
        if scenario.phase is None:
            for fault in scenario.faults:
                self._end_in_time(fault, run)
            return
        run.reach(scenario.phase, 1 + int(scenario.progress * batches[scenario.phase]), seconds)
        with ThreadPoolExecutor(len(scenario.faults)) as threads:
            with self._holding_checkpoint(run, seconds):
                staged = [threads.submit(self._stage, fault, run) for fault in scenario.faults]
            for each in staged:
                each.result()

    def restore_all(self):
        # An entity can be thawed only once its device is back.
        for target in sorted(self._unrestored, key=lambda name: name not in DEVICES):
            self._restore(target)

    @contextlib.contextmanager
    def _holding_checkpoint(self, run, seconds):
        if not self._scenario.held_member:
            yield
            return
        request = self._cluster.shared_folder / f"{self._scenario.held_member}.hold"
        held = request.with_suffix(".held")
        request.touch()
        try:
            deadline = time.monotonic() + seconds
            while not held.exists() and not run.outcome.done() and time.monotonic() < deadline:
                time.sleep(0.01)
            self.has_held_checkpoint = held.exists()
            yield
            time.sleep(HOLD_SECONDS)
        finally:
            request.unlink(missing_ok=True)
            held.unlink(missing_ok=True)

    def _stage(self, fault, run):
        for pause in [fault.delay] + [fault.pause] * (fault.times - 1):
            if wait([run.outcome], pause).done:
                return
            while not self._strike(fault):
                if wait([run.outcome], RETRY_SECONDS).done:
                    return
            self._end_in_time(fault, run)

    def _end_in_time(self, fault, run):
        if fault.action == "kill" or fault.seconds is None:
            return
        wait([run.outcome], fault.seconds)
        # Another fault may have taken its device. `restore_all` tries again, and then it must work.
        with contextlib.suppress(DeployError):
            self._restore(fault.target)

    def _strike(self, fault):
        """Whether it found its target, which may be restarting after an earlier fault."""
        try:
            if fault.target in CLIENT_OF:
                self._strike_worker(fault)
            else:
                self._cluster.project().chaos(fault.action, fault.target)
        except (DeployError, psutil.NoSuchProcess, LookupError):
            return False
        self.struck.append(fault)
        if fault.action != "kill":
            self._unrestored.add(fault.target)
        return True

    def _strike_worker(self, fault):
        process = worker_process(self._cluster.entity_process(CLIENT_OF[fault.target]), fault.target)
        if fault.action == "kill":
            process.kill()
        else:
            process.suspend()
            self._frozen_workers[fault.target] = process

    def _restore(self, target):
        if target not in self._unrestored:
            return
        if target in CLIENT_OF:
            with contextlib.suppress(psutil.NoSuchProcess):  # its client has replaced it
                self._frozen_workers.pop(target).resume()
        else:
            self._cluster.project().chaos("restore", target)
        self._unrestored.remove(target)
