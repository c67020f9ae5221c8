"""One phase, from the main server's side: prepare everyone, say go, and collect results and weights."""

import time

from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER, checkpoint_file
from orchestrator.protocol.record import PhaseProgress, PhaseRecord
from orchestrator.protocol.record_json import part_from_json
from orchestrator.protocol.tensor_files import pack, unpack
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.liveness import Restarted, Watch
from orchestrator.runtime.server.orders import Orders
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.summary import Summary
from orchestrator.runtime.server.teams import Roster, Team
from orchestrator.runtime.server.trigger_evaluator import TriggerEvaluator
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.endpoint import Endpoint

PROGRESS_SECONDS = 0.1


class PhaseDriver:
    def __init__(self, endpoint: Endpoint, run: Run, phase: Phase) -> None:
        roster = Roster(run.experiment, phase, run.topology)
        self._run, self._phase, self._teams, self._team_of = run, phase, roster.teams, roster.team_of
        self._sources = [stream.source for stream in phase.streams]
        self._servers = [server for team in self._teams for server in team.servers]
        entities = run.topology.entities
        homes = entities | {worker.name: entity for entity in entities.values() for worker in entity.workers}
        identities = {name: run.topology.identity(homes[name]) for name in (*self._sources, *self._team_of)}
        self._talk = endpoint.lead(identities, run.experiment.patience)
        self._talk.watch = self._check
        self._watch = Watch(self._talk, run.labels, run.experiment.patience, run.reporter.notice)
        self._referees: dict[str, TriggerEvaluator] = {}
        for team in self._teams:
            self._referees |= dict.fromkeys(
                (*team.members, *team.servers), TriggerEvaluator(self._talk, run, phase, team)
            )
        self._orders = Orders(run, phase, roster, self._referees)
        self._summary = Summary(phase, self._teams, self._referees, self._talk.members)
        self._started = self._finished = self._reported = 0.0
        self._advanced, self._motion = time.monotonic(), 0

    def drive(self) -> None:
        talk, results = self._talk, self._summary.results
        self._run.reporter.phase_started(self._phase.name)
        talk.roll_call()
        self._prepare_sources()
        self._prepare_workers()
        self._started = time.monotonic()
        for source in self._sources:
            untyped.send(talk, source, "request", request="start")
        while len(results) < len(self._summary.members):
            note = untyped.take(talk, "note")
            if "result" in note.fields:
                results[note.sender] = note.fields["result"]
            elif "notice" in note.fields:
                self._run.reporter.notice(f"{self._run.labels[note.sender]} {note.fields['notice']}")
            elif "predictions" in note.fields:
                self._run.reporter.store(
                    f"{PREDICTIONS_FOLDER}/{self._phase.name}/{note.fields['predictions']}.safetensors",
                    bytes(note.payload),
                )
            else:
                self._referees[note.sender].on_note(note)
            self._check_now_and_then()
        self._finished = time.monotonic()
        weights = {team.name: self._fetch_weights(team) for team in self._teams if self._phase.trains}
        talk.roll_call()
        self._summary.is_final = True
        self._account()
        self._report()
        self._run.weights.update(weights)
        for name, content in weights.items():
            self._run.reporter.store(
                checkpoint_file(self._phase.name, name), content, self._run.latest_files.pop(name, None)
            )
        self._run.checkpoints.clear()
        self._run.unsent.clear()

    def close(self) -> None:
        """End the conversation, and count what crossed the routers, whether or not the attempt succeeded."""
        self._talk.close()
        self._run.reporter.count_traffic(MAIN_SERVER, self._talk.traffic())
        for name, traffic in self._talk.members_traffic():
            self._run.reporter.count_traffic(name, traffic)

    def record(self, attempts: int, is_complete: bool) -> None:
        figures = self._summary.whole(self._seconds(), self._orders.voters)
        self._run.reporter.phase_ended(
            part_from_json(PhaseRecord, figures | {"attempts": attempts, "complete": is_complete})
        )

    def _report(self) -> None:
        progress = part_from_json(PhaseProgress, self._summary.heading(self._seconds()))
        self._run.reporter.phase_progressed(progress, dict(self._summary.dropped()))

    def _seconds(self) -> float:
        return (self._finished or time.monotonic()) - self._started if self._started else 0.0

    def _prepare_sources(self) -> None:
        for stream in self._phase.streams:
            untyped.send(self._talk, stream.source, "prepare", order=to_json(self._orders.for_source(stream)))
        for source in self._sources:
            untyped.take(self._talk, "ready", source)

    def _prepare_workers(self) -> None:
        talk, orders, members = self._talk, self._orders, self._summary.members
        for name in members:
            untyped.send(talk, name, "prepare", orders.state(name), member=to_json(orders.for_member(name)))
        for name in self._servers:
            untyped.send(talk, name, "prepare", orders.state(name), server=to_json(orders.for_server(name)))
        inventories = {name: untyped.take(talk, "inventory", name).fields for name in members}
        for name in (name for name in members if inventories[name]["lacks_weights"]):
            content = orders.weights(name)[1]
            if inventories[name]["names"] is not None:  # a stage gets all but what the other stages hold
                others = {each for other in self._team_of[name].members for each in inventories[other]["names"]}
                others -= set(inventories[name]["names"])
                tensors = unpack(content)[0].items()
                content = pack({key: x for key, x in tensors if key not in others and f"body.net.{key}" not in others})
            untyped.send(talk, name, "weights", content)
        for name in (*members, *self._servers):
            untyped.take(talk, "ready", name)

    def _fetch_weights(self, team: Team) -> bytes:
        for holder in team.holders:
            untyped.send(self._talk, holder, "fetch")
        files = [bytes(untyped.take(self._talk, "weights", holder).payload) for holder in team.holders]
        if not team.is_pipeline:
            return files[0]
        return pack({key: x for file in files for key, x in unpack(file)[0].items()}, unpack(files[0])[1])

    def _account(self) -> None:
        """Every batch that was sent must have come. One may go untrained only because the training was ended."""
        for source, lanes in self._summary.lanes().items():
            for name, counts in lanes.items():
                if counts["lost"]:
                    cause = f"{source} counts {counts['sent']} batches for {name}, which counts {counts['done']}"
                    raise RuntimeFault(f"{cause}. Run again, and report this bug.")
        for team in self._teams:
            missed = sum(self._summary.results[name]["skipped"] for name in team.members)
            unread, has_ended = self._summary.unread(team) - missed, self._referees[team.members[0]].state.has_ended
            if unread > 0 and self._run.workers[team.members[0]].model.task and not has_ended:
                self._run.reporter.notice(
                    f"the task of {team.name} returned with {unread} of {team.planned} batches unread"
                )
            elif unread < 0 or (unread and not has_ended):
                raise RuntimeFault(f"{team.name} is {unread} short of its {team.planned} batches. Report this bug.")
        for name, vote in self._summary.votes(self._orders.voters).items():
            if vote["disputed"]:
                cause = f"the tiles of {name} disagree on the labels of {vote['disputed']} samples"
                self._run.reporter.notice(f"{cause}, and those of its first member count. Check the streams' rows")

    def _check_now_and_then(self) -> None:
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._check()

    def _check(self) -> None:
        self._run.reporter.check_cancelled()
        try:
            self._watch.check()
        except Restarted as death:
            groups = (self._team_of[name].group for name in death.names if name in self._team_of)
            if direct := next((group for group in groups if group and group.is_direct), None):
                cause = f"{death}, and the {direct.strategy} of {direct.name} cannot go on without it"
                raise RuntimeFault(f"{cause}. See `deploy logs`, then `deploy run --resume`.") from None
            raise
        self._check_motion()
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._report()

    def _check_motion(self) -> None:
        now, summary = time.monotonic(), self._summary
        motion = self._talk.moved + sum(map(summary.done, summary.members))
        for member in self._talk.members.values():
            motion += member.status.moved + member.status.untyped.get("iteration", 0)
        if motion != self._motion:
            self._advanced, self._motion = now, motion
        elif now - self._advanced > self._run.experiment.stall_timeout:
            unfinished = [name for name in summary.members if name not in summary.results] or summary.members
            slowest = min(unfinished, key=lambda name: summary.done(name) / max(1, self._team_of[name].batches(name)))
            raise RuntimeFault(
                f"nothing moved for {now - self._advanced:.0f} s, and {self._run.labels[slowest]} is furthest behind. "
                "See `deploy logs`, or raise experiment.stall_timeout."
            )
