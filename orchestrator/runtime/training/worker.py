"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import contextlib
import hashlib
import logging
import pkgutil
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from orchestrator.formats.filenames import CODE_FOLDER, model_file
from orchestrator.formats.flow import Data, Phase
from orchestrator.formats.records import from_json
from orchestrator.formats.tensors import pack, under, unpack
from orchestrator.formats.topology import Worker
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.strategies.choice import choose_strategy
from orchestrator.runtime.strategies.server import serve_group
from orchestrator.runtime.task import Task
from orchestrator.runtime.training.batch import Batch, from_records, from_rows
from orchestrator.runtime.training.blame import users_traceback
from orchestrator.runtime.training.chance import reseed
from orchestrator.runtime.training.context import Context
from orchestrator.runtime.training.ledger import Ledger
from orchestrator.runtime.training.meetings import Meetings, Stop
from orchestrator.runtime.training.reader import Reader
from orchestrator.runtime.training.scoring import overrides, predict_all
from orchestrator.runtime.training.seat import Seat
from orchestrator.runtime.training.stored import MATRICES, from_file, load_weights, to_file
from orchestrator.runtime.training.tally import Tally


class PhaseWorker:
    def __init__(self, host: Host, worker: Worker, device: str) -> None:
        self._host, self._worker, self._device = host, worker, device
        self._make_module: Callable[[], Any] | None = None
        sys.path.insert(0, str(host.release / CODE_FOLDER))
        self._saved, self._digest = b"", ""  # the last weights seen, which the next phase usually starts from

    def serve(self, phase: Membership) -> None:
        _, order, checkpoint = phase.take("prepare")
        if order["worker"] != repr(self._worker):
            raise RuntimeFault(RECONFIGURED)
        settings = from_json(Phase, order["settings"])
        worker = replace(self._worker, model=settings.adapt(self._worker.model))
        if worker.is_server and settings.trains:
            serve_group(phase, worker, settings.controls, order, from_file(checkpoint))
        with users_traceback(self._host.release), choose_strategy(self._host, worker, phase, order) as strategy:
            task = self._new_task(settings.data)
            seat = self._take_seat(phase, worker, settings, order, strategy, task)
            meetings = Meetings(seat, strategy, task)
            seat.meet = meetings.attend
            reseed(f"{order['seed']}/{settings.name}/{worker.name}")
            if order["resumes"]:
                meetings.restore(from_file(checkpoint), order["resumes"])
            seat.show_progress()
            phase.send(phase.leader, "ready")
            vote = None if settings.trains else predict_all(seat, strategy, task)
            if settings.trains:
                self._train(seat, strategy, task, meetings)
                self._remember(pack(unpack(to_file(meetings.weights()))[0], {"classes": settings.data.classes}))
        seat.show_progress()
        result = {"tally": seat.tally.to_json(), "vote": vote, "processor": task.context.device, **seat.ledger.entries}
        phase.send(
            phase.leader, "note", result=result | {"iterations": seat.moment.iteration, "torch": torch.__version__}
        )
        logging.info("phase %s: %s processed %d batches", settings.name, worker.name, seat.reader.taken.total())
        phase.take("fetch")
        phase.send(phase.leader, "weights", self._saved)

    def _remember(self, weights: bytes) -> None:
        self._saved, self._digest = weights, hashlib.sha256(weights).hexdigest()

    def _new_task(self, data: Data) -> Task:
        model = self._worker.model
        if model.has_module and not self._make_module:
            self._make_module = runpy.run_path(str(self._host.release / model_file(model.name)))["Model"]
        own = pkgutil.resolve_name(model.task.reference) if model.task else Task
        if not isinstance(own, type):
            raise RuntimeFault(f"models.{model.name}.task is not a class. Name one.")
        task: Task = own() if issubclass(own, Task) else type(own.__name__, (own, Task), {})()
        if overrides(task, "parse") != data.is_raw:
            cause = "the data is raw, and the task has no parse" if data.is_raw else "the task's parse gets no lines"
            raise RuntimeFault(f"{cause}. Use parse and `raw: true` under experiment.data together.")
        return task

    def _take_seat(
        self, phase: Membership, worker: Worker, settings: Phase, order: dict[str, Any], strategy: Alone, task: Task
    ) -> Seat:
        model, data, fit = worker.model, settings.data, order["fit"]
        device = strategy.processor(self._device)
        if overrides(task, "preprocess"):  # the statistics are of other rows than those that the model will see
            fit = fit | {"buffers": {name: x for name, x in fit.get("buffers", {}).items() if "body." not in name}}
        # Members that share weights share this seed, and so start alike.
        seed = f"{order['seed']}/{worker.weights_name}"
        learner = strategy.new_learner(self._make_module, model, data, fit, seed) if self._make_module else None
        weights = from_file(self._first_weights(phase, order, strategy))
        if learner:
            learner.module.train(settings.trains)
            if weights:
                load_weights(learner.module, weights)
        shapes = task.preprocess if overrides(task, "preprocess") else None

        def decode(payload: bytearray) -> Batch:
            batch = from_records(payload, data, task.parse, model.inputs) if data.is_raw else from_rows(payload, data)
            batch = batch if device == "cpu" else batch.to(device)
            return strategy.preprocess(shapes, batch) if shapes else batch

        ledger = Ledger(phase, model.name, order["epochs"], (order["resumes"] or {}).get("ledger"))
        parts = Reader(phase, order, decode), ledger, Tally(learner, model), learner, under(MATRICES, weights)
        seat = strategy.seat = Seat(phase, worker, order, settings.controls, *parts)
        seat.is_restartable = not overrides(task, "train")
        task.context = Context(seat, strategy, device)
        return seat

    def _first_weights(self, phase: Membership, order: dict[str, Any], strategy: Alone) -> bytes:
        lacks_weights = order["weights"] not in (None, self._digest)
        phase.send(phase.leader, "inventory", lacks_weights=lacks_weights, names=strategy.held_names)
        if lacks_weights:
            self._remember(bytes(phase.take("weights").payload))
        return self._saved if order["weights"] else b""

    def _train(self, seat: Seat, strategy: Alone, task: Task, meetings: Meetings) -> None:
        with contextlib.suppress(Stop):
            strategy.begin()
            if not seat.order["has_ended"]:
                learner, group = seat.own_learner, seat.worker.group
                is_watched = not seat.is_restartable and seat.order["is_joint"] and group and group.strategy != "fedavg"
                before = learner.weights.clone() if learner and is_watched else None
                task.train(task.context)
                if (
                    learner
                    and before is not None
                    and not strategy.has_stepped
                    and seat.reader.rows
                    and not torch.equal(before, learner.weights)
                ):
                    raise RuntimeFault("the task changed the model itself, which only fedavg shares. Use context.step.")
                strategy.finish()
                if seat.controls.validate:
                    meetings.attend(seat.moment, is_automatic=False, is_final=True)
