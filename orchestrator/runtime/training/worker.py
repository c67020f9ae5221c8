"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import hashlib
import logging
import math
import runpy
from collections import Counter
from typing import Any

import torch

from orchestrator.formats.filenames import model_file
from orchestrator.formats.flow import Data
from orchestrator.formats.records import from_json
from orchestrator.formats.topology import Worker
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.schedule import interleave
from orchestrator.runtime.training.ensemble import Ballot
from orchestrator.runtime.training.fedavg import GroupMember, serve_rounds
from orchestrator.runtime.training.initial import new_module
from orchestrator.runtime.training.learner import Learner
from orchestrator.runtime.training.tally import Tally


class PhaseWorker:
    def __init__(self, host: Host, worker: Worker, device: str) -> None:
        self._worker, self._device = worker, device
        self._model_class = runpy.run_path(str(host.release / model_file(worker.model.name)))["Model"]
        self._saved, self._digest = b"", ""  # the last weights seen, which the next phase usually starts from

    def serve(self, phase: Membership) -> None:
        order = phase.take("prepare").fields
        if self._worker.is_server and order["trains"]:
            return serve_rounds(phase, order)
        if order["worker"] != repr(self._worker):
            raise RuntimeFault(RECONFIGURED)
        data = from_json(Data, order["data"])
        learner = self._learner(phase, order, data)
        phase.send(phase.leader, "ready")
        result = self._process(phase, order, data, learner)
        if order["trains"]:
            self._remember(learner.save())
        phase.send(phase.leader, "result", weights=self._digest, processor=self._device, **result)
        logging.info("phase %s: %s processed %d batches", order["phase"], self._worker.name, phase.progress["done"])
        phase.take("fetch")
        phase.send(phase.leader, "weights", self._saved)

    def _remember(self, weights: bytes) -> None:
        self._saved, self._digest = weights, hashlib.sha256(weights).hexdigest()

    def _learner(self, phase: Membership, order: dict[str, Any], data: Data) -> Learner:
        # Members that share weights share this seed, and so start alike.
        model, seed = self._worker.model, f"{order['seed']}/{self._worker.weights_name}"
        module = new_module(self._model_class, model, seed, order["fit"]).train(order["trains"])
        learner = Learner(module, model, data, order["fit"], self._device)
        lacks_weights = order["weights"] not in (None, self._digest)
        phase.send(phase.leader, "inventory", lacks_weights=lacks_weights)
        if lacks_weights:
            self._remember(bytes(phase.take("weights").payload))
        if order["weights"]:
            learner.load(self._saved)
        return learner

    def _process(self, phase: Membership, order: dict[str, Any], data: Data, learner: Learner) -> dict[str, Any]:
        trains, counts, worker = order["trains"], order["counts"], self._worker
        averages = trains and worker.group and worker.group.server
        member = GroupMember(phase, worker.group, learner, sum(counts.values())) if averages and worker.group else None
        ballot = Ballot(phase, worker.name, order["vote"]) if order["vote"] else None
        losses, samples = [0.0] * order["epochs"], [0] * order["epochs"]
        tally, vote = (Tally(learner, worker.model, bool(data.targets)) for _ in range(2))
        taken: Counter[str] = Counter()
        phase.progress["done"] = 0
        for source in interleave(counts):
            batch = phase.take("batch", source)
            taken[source] += 1
            if taken[source] % (order["backlogs"][source] // 2) == 0:
                phase.send(source, "taken", count=taken[source])
            epoch = batch.fields["epoch"]
            rows = torch.frombuffer(batch.payload, dtype=torch.float32).view(-1, data.width).to(self._device)
            loss, raw = learner.train(rows) if trains else learner.evaluate(rows)
            if not math.isfinite(loss):
                raise self._divergence(f"its loss became {loss} in epoch {epoch + 1}")
            losses[epoch] += loss * len(rows)
            samples[epoch] += len(rows)
            if batch.fields["is_last"]:
                answers = tally.add_batch(rows, raw, loss)
                if ballot:
                    ballot.add(source, batch.fields["index"] * order["batch_size"], answers)
            phase.progress.update(done=phase.progress["done"] + 1, loss=losses[epoch] / samples[epoch])
            if member:
                member.after_batch(len(rows))
        if member:
            member.finish()
        if not learner.is_finite():
            raise self._divergence("its weights are no longer finite")
        return {"losses": losses, "samples": samples, "tally": tally.to_json(), "vote": ballot and ballot.cast(vote)}

    def _divergence(self, symptom: str) -> RuntimeFault:
        return RuntimeFault(f"{symptom}. Lower models.{self._worker.model.name}.optimizer.lr.")
