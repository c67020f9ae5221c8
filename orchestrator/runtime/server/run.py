"""What the main server holds for the length of a run."""

import itertools
from typing import Any, NamedTuple

from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.run_request import RunRequest
from orchestrator.protocol.tensor_files import weights_in
from orchestrator.runtime.host import Host
from orchestrator.runtime.server.checkpoint import Checkpoint
from orchestrator.runtime.server.reporter import Reporter
from orchestrator.runtime.transport.roles import Membership


class Unsent(NamedTuple):
    name: str
    content: bytes


class Run:
    def __init__(self, host: Host, api: Membership, request: RunRequest) -> None:
        self.topology = read_topology(request.dc, request.conn)
        self.experiment = read_exp(request.exp)
        self.reporter = Reporter(api, self.topology, request.earlier)
        self.pieces = request.pieces
        self._fits = request.fits
        self.workers = self.topology.workers()
        self.weights = {team: weights_in(host.piece(name).read_bytes()) for team, name in request.weights.items()}
        # The latest of each team, in the phase in progress.
        self.checkpoints = {
            team: Checkpoint.read(host.piece(name).read_bytes()) for team, name in request.checkpoints.items()
        }
        self.unsent: dict[str, Unsent] = {}  # each team's automatic checkpoint, if it is newer than any that was stored
        self.latest_files: dict[str, str] = {}  # each team's automatic checkpoint that was stored
        self.labels = {}
        for entity in self.topology.entities.values():
            self.labels[entity.name] = f"{entity.kind} {entity.name} on {entity.device}"
            for worker in entity.workers:
                self.labels[worker.name] = f"{worker.name} (client {entity.name} on {entity.device})"

    def send_latest(self, team: str) -> None:
        name, content = self.unsent.pop(team)
        if name != (replaced := self.latest_files.get(team)):
            self.latest_files[team] = name
            self.reporter.store(name, content, replaced)

    def saved_iterations(self) -> int:
        """It grows whenever a team gets past a checkpoint that it had not reached before."""
        return sum(checkpoint.moment.iteration for checkpoint in self.checkpoints.values())

    def fit(self, phase: Phase, name: str) -> Any:
        """A member without a stream goes by its group's."""
        worker = self.workers[name]
        sharers = (each for each in self.workers.values() if each.weights_name == worker.weights_name)
        models = (each.model.name for each in itertools.chain([worker], sharers))
        fits = self._fits[phase.name]
        return next((fits[model] for model in models if model in fits), {})
