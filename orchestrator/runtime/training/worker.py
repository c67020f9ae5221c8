"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import functools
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
from orchestrator.formats.flow import Data
from orchestrator.formats.records import from_json
from orchestrator.formats.tensors import pack, under, unpack
from orchestrator.formats.topology import Worker
from orchestrator.runtime.host import RECONFIGURED, Host, RuntimeFault
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.orders import MemberOrder, TeamOrder
from orchestrator.runtime.saved_state import MemberState
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.strategies.choice import choose_strategy
from orchestrator.runtime.strategies.server import serve_group
from orchestrator.runtime.task import Task
from orchestrator.runtime.training.batch import Batch, from_records, from_rows
from orchestrator.runtime.training.blame import users_traceback
from orchestrator.runtime.training.chance import reseed
from orchestrator.runtime.training.context import Context
from orchestrator.runtime.training.ending import Ending
from orchestrator.runtime.training.hook_statistics import LOSS_STATISTICS, fit_to_hooks
from orchestrator.runtime.training.late_tensors import LateTensors
from orchestrator.runtime.training.layer_kinds import SWAPPED_LAYERS, layer_kinds, require_layers
from orchestrator.runtime.training.ledger import Ledger
from orchestrator.runtime.training.meetings import Meetings
from orchestrator.runtime.training.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.training.modes import SingleRows, start_training
from orchestrator.runtime.training.reader import Reader
from orchestrator.runtime.training.scoring import overrides, predict_all
from orchestrator.runtime.training.seat import Seat
from orchestrator.runtime.training.stored import MATRICES, from_file, to_file
from orchestrator.runtime.training.tally import Tally
from orchestrator.runtime.training.task_loop import TaskLoop


class PhaseWorker:
    def __init__(self, host: Host, worker: Worker, device: str) -> None:
        self._host, self._worker, self._device = host, worker, device
        self._make_module: Callable[[], Any] | None = None
        sys.path.insert(0, str(host.release / CODE_FOLDER))
        self._saved, self._digest = b"", ""  # the last weights seen, which the next phase usually starts from

    def serve(self, phase: Membership) -> None:
        _, fields, state = phase.take("prepare")
        order = from_json(MemberOrder, fields["member"]) if "member" in fields else None
        team = order.team if order else from_json(TeamOrder, fields["server"])
        if team.worker != repr(self._worker):
            raise RuntimeFault(RECONFIGURED)
        worker = replace(self._worker, model=team.phase.adapt(self._worker.model))
        if order is None:
            serve_group(phase, worker, team, from_file(state))
        with (
            users_traceback(self._host.release, worker.name, order.has_private_rows),
            choose_strategy(self._host, worker, phase, order) as strategy,
        ):
            result = self._take_part(phase, worker, order, strategy, state)
        phase.send(phase.leader, "note", result=result)
        phase.take("fetch")
        phase.send(phase.leader, "weights", self._saved)

    def _take_part(
        self, phase: Membership, worker: Worker, order: MemberOrder, strategy: Alone, own_state: bytearray
    ) -> dict[str, Any]:
        settings = order.team.phase
        saved = from_json(MemberState, order.team.saved or {})
        task = self._new_task(settings.data)
        seat = self._take_seat(phase, worker, order, strategy, task, saved)
        notes = self._start_from_weights(seat, strategy, task)
        checkpoint = MemberCheckpoint(seat, strategy)
        checkpoint.ends_with_best = order.ends_with_best
        meetings = Meetings(seat, strategy, task, checkpoint)
        seat.meet, seat.report_weights = meetings.attend, meetings.report_weights
        reseed(f"{order.team.seed}/{settings.name}/{worker.name}")
        if order.team.saved:
            checkpoint.restore(from_file(own_state), saved)
        seat.show_progress()
        phase.send(phase.leader, "ready")
        vote = None
        if settings.trains:
            kinds = layer_kinds(seat.own_learner.module) if seat.own_learner else {}
            TaskLoop(seat, strategy, checkpoint, meetings).run(task)
            notes.pop(SWAPPED_LAYERS, None)
            if seat.own_learner and (swapped := dict(layer_kinds(seat.learner.module).items() - kinds.items())):
                notes[SWAPPED_LAYERS] = dict(sorted(swapped.items()))
            self._remember(pack(unpack(to_file(checkpoint.final_weights()))[0], notes))
        else:
            vote = predict_all(seat, strategy, task)
            if seat.own_learner and seat.reader.handed_out and not strategy.held_names:
                require_layers(seat.learner.module, notes.get(SWAPPED_LAYERS, {}))
        seat.reader.close()
        seat.show_progress()
        logging.info("phase %s: %s processed %d batches", settings.name, worker.name, seat.reader.batches_taken)
        return seat.ledger.entries | {
            "tally": seat.tally.to_json(),
            "vote": vote,
            "processor": strategy.device,
            "iterations": seat.counts.moment.iteration,
            "torch": torch.__version__,
            "skipped": sum(seat.reader.position.skipped.values()),
            "received": seat.reader.received,
        }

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
        self, phase: Membership, worker: Worker, order: MemberOrder, strategy: Alone, task: Task, saved: MemberState
    ) -> Seat:
        model, data = worker.model, order.team.phase.data
        device = strategy.processor(self._device)
        # Members that share weights share this seed, and so start alike.
        seed = f"{order.team.seed}/{worker.weights_name}"
        learner = strategy.new_learner(self._make_module, model, data, order.fit, seed) if self._make_module else None
        if learner and order.team.phase.trains:
            start_training(learner.module)
        elif learner:
            learner.module.eval()
        ending = Ending(order.has_ended)
        seat = strategy.seat = Seat(
            phase=phase,
            worker=worker,
            order=order,
            reader=Reader(phase, order, saved.position, ending),
            ending=ending,
            ledger=Ledger(phase, model.name, order.team.epochs, saved.ledger),
            tally=Tally(learner, model),
            own_learner=learner,
            late_tensors=LateTensors(learner) if learner else None,
            matrices={},
            counts=saved.counts,
            is_restartable=not overrides(task, "train"),
        )
        task.context = Context(seat, strategy, device)
        single_rows = SingleRows(learner.module) if learner and not learner.is_fixed else None
        seat.reader.decode = functools.partial(_decode, task, seat, strategy, single_rows)
        return seat

    def _start_from_weights(self, seat: Seat, strategy: Alone, task: Task) -> dict[str, Any]:
        """Returns the notes for the weights that it will save."""
        phase, order, data = seat.phase, seat.order, seat.order.team.phase.data
        lacks_weights = order.weights not in (None, self._digest)
        phase.send(phase.leader, "inventory", lacks_weights=lacks_weights, names=strategy.held_names)
        if lacks_weights:
            self._remember(bytes(phase.take("weights").payload))
        weights = from_file(self._saved) if order.weights else {}
        notes = data.weights_notes()
        earlier = unpack(self._saved)[1] if order.weights else {}
        notes |= {key: earlier[key] for key in (LOSS_STATISTICS, SWAPPED_LAYERS) if key in earlier}
        seat.matrices.update(under(MATRICES, weights))
        own = {name: tensor for name, tensor in weights.items() if not name.startswith(MATRICES)}
        if seat.late_tensors and own:
            seat.late_tensors.load(own)
            seat.late_tensors.expect_all(order.team.phase.trains)
            if order.team.saved:
                seat.late_tensors.expect_remade(own)
        has_hooks = data.is_raw or overrides(task, "preprocess")
        if order.statistics is not None and has_hooks:
            measuring = self._new_task(data)  # another, so that whatever its hooks remember is thrown away
            measuring.context = task.context
            notes.pop(LOSS_STATISTICS, None)
            notes |= fit_to_hooks(seat, functools.partial(_decode, measuring, seat, strategy, None), loaded=set(own))
        elif seat.own_learner and LOSS_STATISTICS in notes and has_hooks:
            seat.own_learner.objective.use_statistics(notes[LOSS_STATISTICS])
        return notes


def _decode(task: Task, seat: Seat, strategy: Alone, single_rows: SingleRows | None, payload: bytearray) -> Batch:
    data = seat.order.team.phase.data
    if data.is_raw:
        batch = from_records(payload, data, task.parse, seat.worker.model.inputs, seat.order.has_private_rows)
    else:
        batch = from_rows(payload, data)
    if strategy.device != "cpu":
        batch = batch.to(strategy.device)
    if overrides(task, "preprocess"):
        batch = strategy.preprocess(task.preprocess, batch)
    if single_rows:
        single_rows.before_batch(strategy.rows_at_once(batch), task.context.is_training)
    return batch
