"""What each source, member and server is told at the start of a phase."""

import hashlib
import math
from dataclasses import replace
from typing import Any

from orchestrator.formats.flow import Phase, Stream
from orchestrator.formats.records import to_json
from orchestrator.runtime.coordination.referee import Referee
from orchestrator.runtime.coordination.run import Run
from orchestrator.runtime.coordination.teams import Team, deal

SAVED_BYTES_PER_SECOND = 2e6  # what unasked checkpoints may cost, until one has been timed
_BYTES_PER_PARAMETER = 12  # a weight, and Adam's two moments


class Orders:
    def __init__(self, run: Run, phase: Phase, teams: dict[str, Team], referees: dict[str, Referee]) -> None:
        """`teams` and `referees` go by the name of any member or server."""
        self._run, self._phase, self._teams, self._referees = run, phase, teams, referees
        self._settings = to_json(replace(phase, streams=()))
        self._weights: dict[str, tuple[str | None, bytes]] = {}
        self._streams = {stream.source: stream for stream in phase.streams}
        shared = (stream.source for stream in phase.streams if not stream.own_rows)
        self._numbers = {
            source: number for number, source in enumerate(shared)
        }  # of the streams that predictions trace
        self.backlogs: dict[str, int] = {}
        self.voters: dict[str, list[str]] = {}
        for name in teams if not phase.trains else ():
            if (group := run.workers[name].group) and group.votes:
                self.voters.setdefault(group.name, []).append(name)

    def for_source(self, stream: Stream) -> dict[str, Any]:
        run, phase, row_bytes = self._run, self._phase, 4 * self._phase.data.width
        shares = deal(stream, self._teams, run.workers, phase.trains)
        key, held = f"{phase.name}/{stream.source}", stream.held
        names = [name for share in shares for name in share["workers"]]
        return {
            "phase": phase.name,
            "policy": run.topology.entities[stream.source].policy,
            "piece": [run.pieces[key], (stream.stop - stream.start) * row_bytes],
            "held": held and [run.pieces[f"{key}/held"], (held[1] - held[0]) * row_bytes],
            "batch_bytes": run.experiment.batch_size * row_bytes,
            "shares": shares,
            "positions": {name: self._resumes(name).get("position", {}).get(stream.source, 0) for name in names},
            "pools": {name: self._referees[name].state["pools"].get(stream.source) for name in names},
            "epochs": stream.epochs,
            "shuffle": phase.data.shuffle and phase.trains,
            "seed": f"{run.experiment.seed}/{phase.name}/{stream.source}",
        }

    def for_member(self, name: str) -> dict[str, Any]:
        team, experiment = self._teams[name], self._run.experiment
        return self.for_server(name) | {
            "phase": self._phase.name,
            "trains": self._phase.trains,
            "is_joint": team.group is not None,
            "is_pooled": team.is_pooled,
            "counts": team.counts[name],
            "backlogs": self.backlogs,
            "position": self._resumes(name).get("position", {}),
            "has_ended": self._referees[name].has_ended,
            "holds": name in team.holders,
            "batch_size": experiment.batch_size,
            "stall_timeout": experiment.stall_timeout,
            "weights": self.weights(name)[0],
            "fit": self._run.fit(self._phase, name),
            "held": self._held(team, name),
            "streams": {source: self._numbers[source] for source in team.counts[name] if source in self._numbers},
            "row_bytes": 4 * self._phase.data.width,
            "vote": self._vote(name),
        }

    def for_server(self, name: str) -> dict[str, Any]:
        team, worker = self._teams[name], self._run.workers[name]
        sources = {source for counts in team.counts.values() for source in counts}
        state_bytes = _BYTES_PER_PARAMETER * worker.model.parameters * len(team.members)
        return {
            "worker": repr(worker),
            "settings": self._settings,
            "seed": self._run.experiment.seed,
            "members": team.members,
            "planned": team.planned,
            "longest": team.longest,
            "epochs": max(self._streams[source].epochs for source in sources),
            "save_seconds": max(1.0, state_bytes / SAVED_BYTES_PER_SECOND) if worker.model.layers else 30.0,
            "resumes": self._resumes(name),
        }

    def state(self, name: str) -> bytes:
        start = self._referees[name].start
        return start.state(name) if start else b""

    def weights(self, name: str) -> tuple[str | None, bytes]:
        """The hash and the content of those that a member starts from."""
        team, start = self._teams[name].name, self._referees[name].start
        if team not in self._weights:
            content = start.weights() if start else self._run.weights.get(team, b"")
            self._weights[team] = hashlib.sha256(content).hexdigest() if content else None, content
        return self._weights[team]

    def _resumes(self, name: str) -> dict[str, Any]:
        start = self._referees[name].start
        return dict(start.notes["parts"][name]) if start else {}

    def _held(self, team: Team, name: str) -> list[tuple[str, int, int, int]]:
        """Sources, each with a range of its held-out batches. At a meeting all members have the same weights, so those
        that one file feeds split its batches; a pipeline's stages all need each."""
        # The user's own module may have running statistics, and only those of the holder are saved.
        differ = self._run.workers[name].model.foreign and team.group and team.group.strategy != "fedavg"
        able = team.holders if differ else team.members
        shares: dict[str | None, tuple[str, int, int, int]] = {}
        for source in team.counts[name]:
            if held := (stream := self._streams[source]).held:
                batches, file = math.ceil((held[1] - held[0]) / self._run.experiment.batch_size), self._file(source)
                sharers = [each for each in able if file in map(self._file, team.counts[each])]
                if name in sharers:
                    first, step = (0, 1) if team.is_pipeline else (sharers.index(name), len(sharers))
                    shares.setdefault(file, (stream.source, first, batches, step))
        return list(shares.values())

    def _first_sample(self, stream: Stream) -> int:
        """Rows of different files are different samples."""
        return (list(self._streams).index(stream.source) + 1) << 40 if stream.own_rows else 0

    def _file(self, source: str) -> str | None:
        return source if self._streams[source].own_rows else None

    def _vote(self, name: str) -> dict[str, Any] | None:
        group = self._run.workers[name].group
        if not group or group.name not in self.voters:
            return None
        own = [self._streams[source] for source in self._teams[name].counts[name]]
        starts = {
            each.source: index << 40 if group.tiles else each.start + self._first_sample(each)
            for index, each in enumerate(own)
        }
        return {"voters": self.voters[group.name], "starts": starts}
