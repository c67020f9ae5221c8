"""The ways to a run that has started: follow it over connections that are open, or get its handle."""

import contextlib

from orchestrator.api.about import about_new_run
from orchestrator.api.selection import Selection
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.record import RunAbout
from orchestrator.results.record import RunResult
from orchestrator.runs.collector import Collector, latest_run, require_inventory
from orchestrator.runs.follower import Follower
from orchestrator.runs.handle import Connect, ExperimentHandle, JobHandle, RunHandle
from orchestrator.runs.jobs import JobFollower, job_state, uncollected_job
from orchestrator.runs.run_store import RunStore

Started = RunAbout | tuple[RunStore, str]  # a job, or an experiment's store and name


class Following:
    def __init__(self, chosen: Selection, fleet: Fleet, events: Events) -> None:
        self._chosen = chosen
        self._fleet = fleet
        self._events = events
        self._collector = Collector(fleet, chosen.runs, events)

    def follow(self, run: Started) -> RunResult:
        """To its end. Ctrl-C stops it."""
        if isinstance(run, RunAbout):
            return JobFollower(run, self._fleet, self._chosen.runs, self._events).follow()
        store, name = run
        return Follower(name, store, self._fleet, self._collector.folder(name), self._events).follow()

    def follow_latest(self) -> RunResult:
        """Earlier runs that nobody has are collected on the way."""
        return self.follow(self.latest() if self._chosen.runs_a_job else self._collector.collect_all_but_latest())

    def handle(self, run: Started, connect: Connect) -> RunHandle:
        if isinstance(run, RunAbout):
            return JobHandle(run, self._chosen.runs, connect, self._events)
        _, name = run
        return ExperimentHandle(name, self._chosen.runs, connect, self._events)

    def cancel(self) -> RunResult | None:
        """Stop the run in progress, and save what it has. None if there is none."""
        run = self.in_progress()
        return self.handle(run, lambda: contextlib.nullcontext(self._fleet)).cancel() if run else None

    def latest(self) -> Started:
        if not self._chosen.runs_a_job:
            store, run = latest_run(self._fleet, require_inventory(self._fleet))
            return store, run.name
        self._fleet.require_all("the job cannot be followed")
        if job := uncollected_job(self._fleet):
            return job
        if not any(seen.entities for seen in self._fleet.observations.values()):
            raise DeployError("there is no job to attach to. Start one with `deploy run`.", "no_run")
        return about_new_run(self._chosen)

    def in_progress(self) -> Started | None:
        if self._chosen.runs_a_job and job_state(self._fleet) == "running":
            return self.latest()
        for store, runs in require_inventory(self._fleet).items():
            for run in runs:
                if run.is_running:
                    return store, run.name
        self._fleet.require_all("a run may be in progress, and nothing was stopped")
        return None
