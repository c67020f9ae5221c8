"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import functools
import hashlib
import logging
from dataclasses import replace
from typing import Any

import torch

from orchestrator.domain.codec import from_json
from orchestrator.domain.experiment import Data
from orchestrator.domain.topology import Worker
from orchestrator.protocol.orders import MemberOrder, TeamOrder
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.tensor_files import pack, under, unpack
from orchestrator.runtime.aggregation.server import serve_group
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.learning.batch import Batch, from_records, from_rows
from orchestrator.runtime.learning.late_tensors import LateTensors
from orchestrator.runtime.learning.layer_kinds import SWAPPED_LAYERS, layer_kinds, require_layers
from orchestrator.runtime.learning.modes import SingleRows, start_training
from orchestrator.runtime.learning.random_state import reseed
from orchestrator.runtime.learning.score_sums import ScoreSums
from orchestrator.runtime.learning.serialization import MATRICES, from_file, to_file
from orchestrator.runtime.task import Task
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.user_code import UserCode
from orchestrator.runtime.worker.choice import choose_strategy
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.hook_statistics import LOSS_STATISTICS, fit_to_hooks
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.reader import Reader
from orchestrator.runtime.worker.scoring import overrides, predict_all
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.runtime.worker.task_loop import TaskLoop
from orchestrator.runtime.worker.training_log import TrainingLog
from orchestrator.runtime.worker.trigger_checks import TriggerChecks
from orchestrator.runtime.worker.user_traceback import users_traceback


class PhaseWorker:
    def __init__(self, host: Host, worker: Worker, device: str) -> None:
        self._host, self._worker, self._device = host, worker, device
        self._code = UserCode(host)
        self._saved, self._digest = b"", ""  # the last weights seen, which the next phase usually starts from

    def serve(self, phase: Membership) -> None:
        _, fields, state = untyped.take(phase, "prepare")
        order = from_json(MemberOrder, fields["member"]) if "member" in fields else None
        team = order.team if order else from_json(TeamOrder, fields["server"])
        self._worker = team.worker
        worker = replace(self._worker, model=team.phase.adapt(self._worker.model))
        if order is None:
            serve_group(phase, worker, team, from_file(state))
        with (
            users_traceback(self._host.release, worker.name, order.has_private_rows),
            choose_strategy(self._host, worker, phase, order) as strategy,
        ):
            result = self._take_part(phase, worker, order, strategy, state)
        untyped.send(phase, phase.leader, "note", result=result)
        untyped.take(phase, "fetch")
        untyped.send(phase, phase.leader, "weights", self._saved)

    def _take_part(
        self, phase: Membership, worker: Worker, order: MemberOrder, strategy: Strategy, own_state: bytearray
    ) -> dict[str, Any]:
        settings = order.team.phase
        saved = from_json(MemberState, order.team.saved or {})
        task = self._new_task(settings.data)
        participant = self._new_participant(phase, worker, order, strategy, task, saved)
        notes = self._start_from_weights(participant, strategy, task)
        checkpoint = MemberCheckpoint(participant, strategy)
        checkpoint.ends_with_best = order.ends_with_best
        meetings = TriggerChecks(participant, strategy, task, checkpoint)
        participant.meet, participant.report_weights = meetings.attend, meetings.report_weights
        reseed(f"{order.team.seed}/{settings.name}/{worker.name}")
        if order.team.saved:
            checkpoint.restore(from_file(own_state), saved)
        participant.show_progress()
        untyped.send(phase, phase.leader, "ready")
        vote = None
        if settings.trains:
            kinds = layer_kinds(participant.own_learner.module) if participant.own_learner else {}
            TaskLoop(participant, strategy, checkpoint, meetings).run(task)
            notes.pop(SWAPPED_LAYERS, None)
            if participant.own_learner and (
                swapped := dict(layer_kinds(participant.learner.module).items() - kinds.items())
            ):
                notes[SWAPPED_LAYERS] = dict(sorted(swapped.items()))
            self._remember(pack(unpack(to_file(checkpoint.final_weights()))[0], notes))
        else:
            vote = predict_all(participant, strategy, task)
            if participant.own_learner and participant.reader.handed_out and not strategy.held_names:
                require_layers(participant.learner.module, notes.get(SWAPPED_LAYERS, {}))
        participant.reader.close()
        participant.show_progress()
        logging.info("phase %s: %s processed %d batches", settings.name, worker.name, participant.reader.batches_taken)
        return participant.ledger.entries | {
            "tally": participant.tally.to_json(),
            "vote": vote,
            "processor": strategy.device,
            "iterations": participant.counts.moment.iteration,
            "torch": torch.__version__,
            "skipped": sum(participant.reader.position.skipped.values()),
            "received": participant.reader.received,
        }

    def _remember(self, weights: bytes) -> None:
        self._saved, self._digest = weights, hashlib.sha256(weights).hexdigest()

    def _new_task(self, data: Data) -> Task:
        own = self._code.task_class(self._worker.model) or Task
        task: Task = own() if issubclass(own, Task) else type(own.__name__, (own, Task), {})()
        if overrides(task, "parse") != data.is_raw:
            cause = "the data is raw, and the task has no parse" if data.is_raw else "the task's parse gets no lines"
            raise RuntimeFault(f"{cause}. Use parse and `raw: true` under experiment.data together.")
        return task

    def _new_participant(
        self, phase: Membership, worker: Worker, order: MemberOrder, strategy: Strategy, task: Task, saved: MemberState
    ) -> Participant:
        model, data = worker.model, order.team.phase.data
        device = strategy.processor(self._device)
        # Members that share weights share this seed, and so start alike.
        seed = f"{order.team.seed}/{worker.weights_name}"
        learner = (
            strategy.new_learner(self._code.module_class(self._worker.model), model, data, order.fit, seed)
            if model.has_module
            else None
        )
        if learner and order.team.phase.trains:
            start_training(learner.module)
        elif learner:
            learner.module.eval()
        ending = Ending(order.has_ended)
        participant = strategy.participant = Participant(
            phase=phase,
            worker=worker,
            order=order,
            reader=Reader(phase, order, saved.position, ending),
            ending=ending,
            ledger=TrainingLog(phase, model.name, order.team.epochs, saved.ledger),
            tally=ScoreSums(learner, model),
            own_learner=learner,
            late_tensors=LateTensors(learner) if learner else None,
            matrices={},
            counts=saved.counts,
            is_restartable=not overrides(task, "train"),
        )
        task.context = Context(participant, strategy, device)
        single_rows = SingleRows(learner.module) if learner and not learner.is_fixed else None
        participant.reader.decode = functools.partial(_decode, task, participant, strategy, single_rows)
        return participant

    def _start_from_weights(self, participant: Participant, strategy: Strategy, task: Task) -> dict[str, Any]:
        """Returns the notes for the weights that it will save."""
        phase, order, data = participant.phase, participant.order, participant.order.team.phase.data
        lacks_weights = order.weights not in (None, self._digest)
        untyped.send(phase, phase.leader, "inventory", lacks_weights=lacks_weights, names=strategy.held_names)
        if lacks_weights:
            self._remember(bytes(untyped.take(phase, "weights").payload))
        weights = from_file(self._saved) if order.weights else {}
        notes = data.weights_notes()
        earlier = unpack(self._saved)[1] if order.weights else {}
        notes |= {key: earlier[key] for key in (LOSS_STATISTICS, SWAPPED_LAYERS) if key in earlier}
        participant.matrices.update(under(MATRICES, weights))
        own = {name: tensor for name, tensor in weights.items() if not name.startswith(MATRICES)}
        if participant.late_tensors and own:
            participant.late_tensors.load(own)
            participant.late_tensors.expect_all(order.team.phase.trains)
            if order.team.saved:
                participant.late_tensors.expect_remade(own)
        has_hooks = data.is_raw or overrides(task, "preprocess")
        if order.statistics is not None and has_hooks:
            measuring = self._new_task(data)  # another, so that whatever its hooks remember is thrown away
            measuring.context = task.context
            notes.pop(LOSS_STATISTICS, None)
            notes |= fit_to_hooks(
                participant, functools.partial(_decode, measuring, participant, strategy, None), loaded=set(own)
            )
        elif participant.own_learner and LOSS_STATISTICS in notes and has_hooks:
            participant.own_learner.objective.use_statistics(notes[LOSS_STATISTICS])
        return notes


def _decode(
    task: Task, participant: Participant, strategy: Strategy, single_rows: SingleRows | None, payload: bytearray
) -> Batch:
    data = participant.order.team.phase.data
    if data.is_raw:
        batch = from_records(
            payload, data, task.parse, participant.worker.model.inputs, participant.order.has_private_rows
        )
    else:
        batch = from_rows(payload, data)
    if strategy.device != "cpu":
        batch = batch.to(strategy.device)
    if overrides(task, "preprocess"):
        batch = strategy.preprocess(task.preprocess, batch)
    if single_rows:
        single_rows.before_batch(strategy.rows_at_once(batch), task.context.is_training)
    return batch
