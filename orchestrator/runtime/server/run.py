"""What the main server holds for the length of a run."""

from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.run_request import RunRequest
from orchestrator.protocol.tensor_files import weights_in
from orchestrator.runtime.host import Host
from orchestrator.runtime.server.checkpoint import Checkpoint
from orchestrator.runtime.server.ledger import Ledger
from orchestrator.runtime.server.reporter import Reporter
from orchestrator.runtime.transport.roles import Membership


class Run:
    def __init__(self, host: Host, api: Membership, request: RunRequest) -> None:
        self.topology = read_topology(request.dc, request.conn)
        self.experiment = read_exp(request.exp)
        self.reporter = Reporter(api, self.topology, request.earlier)
        self.ledger = Ledger(self.reporter, request)
        self.pieces = request.pieces
        self.workers = self.topology.workers()
        self._fits = request.fits
        self.weights = {team: weights_in(host.piece(name).read_bytes()) for team, name in request.weights.items()}
        # Those of the phase that the run resumes. Each team takes its own.
        self.checkpoints = {
            team: Checkpoint.read(host.piece(name).read_bytes()) for team, name in request.checkpoints.items()
        }
        self.histories = {team: host.piece(name).read_bytes() for team, name in request.histories.items()}
        self.labels = {}
        for entity in self.topology.entities.values():
            self.labels[entity.name] = f"{entity.kind} {entity.name} on {entity.device}"
            for worker in entity.workers:
                self.labels[worker.name] = f"{worker.name} (client {entity.name} on {entity.device})"

    def fit(self, phase: Phase, name: str) -> Fit:
        """A member without a stream has no rows to go by, so it takes what a member with one was told."""
        worker, fits = self.workers[name], self._fits[phase.name]
        if phase.trains and worker.group and worker.group.privacy:
            return Fit()  # Whatever its first weights lack must not be filled in from the rows.
        if worker.model.name in fits:
            return fits[worker.model.name]
        for other in self.workers.values():
            if other.weights_name == worker.weights_name and other.model.name in fits:
                return fits[other.model.name]
        return Fit()
