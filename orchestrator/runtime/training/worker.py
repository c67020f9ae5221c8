"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import hashlib
import logging
import math
import runpy
from collections import Counter
from typing import Any

import torch

from orchestrator.formats.filenames import model_file
from orchestrator.formats.topology import Worker
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.schedule import interleave
from orchestrator.runtime.training.fedavg import GroupMember
from orchestrator.runtime.training.learner import Learner


class PhaseWorker:
    def __init__(self, host: Host, worker: Worker) -> None:
        self._worker = worker
        self._model_class = runpy.run_path(str(host.release / model_file(worker.model.name)))["Model"]
        self._saved, self._digest = b"", ""  # the last weights seen, which the next phase usually starts from

    def serve(self, phase: Membership) -> None:
        order = phase.take("prepare").fields
        if order["worker"] != repr(self._worker):
            raise RuntimeFault(RECONFIGURED)
        learner = self._learner(phase, order)
        phase.send(phase.leader, "ready")
        result = self._process(phase, order, learner)
        if order["trains"]:
            self._remember(learner.save())
        phase.send(phase.leader, "result", weights=self._digest, **result)
        logging.info("phase %s: %s processed %d batches", order["phase"], self._worker.name, phase.progress["done"])
        phase.take("fetch")
        phase.send(phase.leader, "weights", self._saved)

    def _remember(self, weights: bytes) -> None:
        self._saved, self._digest = weights, hashlib.sha256(weights).hexdigest()

    def _learner(self, phase: Membership, order: dict[str, Any]) -> Learner:
        # Members of a group share this seed, and so start from the same weights.
        seed = hashlib.sha256(f"{order['seed']}/{self._worker.weights_name}".encode()).digest()
        torch.default_generator.manual_seed(int.from_bytes(seed[:4], "big"))
        learner = Learner(self._model_class().train(order["trains"]), self._worker.model.optimizer)
        lacks_weights = order["weights"] not in (None, self._digest)
        phase.send(phase.leader, "inventory", lacks_weights=lacks_weights)
        if lacks_weights:
            self._remember(bytes(phase.take("weights").payload))
        if order["weights"]:
            learner.load(self._saved)
        elif order["scaling"]:
            learner.model.scale.load_state_dict({name: torch.tensor(row) for name, row in order["scaling"].items()})
        return learner

    def _process(self, phase: Membership, order: dict[str, Any], learner: Learner) -> dict[str, Any]:
        trains, counts, last_epoch = order["trains"], order["counts"], order["epochs"] - 1
        group = self._worker.group if trains else None
        member = GroupMember(phase, group, learner, sum(counts.values())) if group else None
        losses, samples, correct = [0.0] * order["epochs"], [0] * order["epochs"], 0
        taken: Counter[str] = Counter()
        phase.progress["done"] = 0
        for source in interleave(counts):
            batch = phase.take("batch", source)
            taken[source] += 1
            if taken[source] % (order["backlogs"][source] // 2) == 0:
                phase.send(source, "taken", count=taken[source])
            epoch = batch.fields["epoch"]
            rows = torch.frombuffer(batch.payload, dtype=torch.float32).view(-1, order["width"])
            loss, right = learner.process(rows, trains, scores=epoch == last_epoch)
            if not math.isfinite(loss):
                raise self._divergence(f"its loss became {loss} in epoch {epoch + 1}")
            losses[epoch] += loss * len(rows)
            samples[epoch] += len(rows)
            correct += right
            phase.progress.update(done=phase.progress["done"] + 1, loss=losses[epoch] / samples[epoch])
            if member:
                member.after_batch(len(rows))
        if member:
            member.finish()
        if not learner.is_finite():
            raise self._divergence("its weights are no longer finite")
        return {"losses": losses, "samples": samples, "correct": correct}

    def _divergence(self, symptom: str) -> RuntimeFault:
        return RuntimeFault(f"{symptom}. Lower models.{self._worker.model.name}.optimizer.lr.")
