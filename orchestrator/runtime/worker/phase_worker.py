"""A worker's part in a phase. It starts each from weights that the main server names, and holds no other state."""

import functools
import hashlib
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from orchestrator.domain import tensor_names
from orchestrator.protocol import reports
from orchestrator.protocol.orders import FetchWeights, MemberOrder, Order, ServerOrder, StartingWeights
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.tensor_files import WeightsNotes, data_notes, pack, under, unpack, weights_notes
from orchestrator.runtime.aggregation.server import serve_group
from orchestrator.runtime.host import Host
from orchestrator.runtime.learning.late_tensors import LateTensors
from orchestrator.runtime.learning.layer_kinds import layer_kinds, require_layers
from orchestrator.runtime.learning.modes import SingleRows, start_training
from orchestrator.runtime.learning.personal import personal_tensors
from orchestrator.runtime.learning.random_state import reseed
from orchestrator.runtime.learning.score_sums import ScoreSums
from orchestrator.runtime.learning.serialization import from_file, to_file
from orchestrator.runtime.task import Task
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.user_code import UserCode
from orchestrator.runtime.worker.choice import strategy_for
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.hook_statistics import RowsToMeasure, fit_to_hooks, rows_of_member
from orchestrator.runtime.worker.lanes import Lanes
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.reader import Reader, RoundReader
from orchestrator.runtime.worker.scoring import overrides, predict_all
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.runtime.worker.task_binding import bind, decode, new_task
from orchestrator.runtime.worker.task_loop import TaskLoop
from orchestrator.runtime.worker.training_log import TrainingLog
from orchestrator.runtime.worker.trigger_checks import TriggerChecks
from orchestrator.runtime.worker.user_traceback import users_traceback

if TYPE_CHECKING:
    from orchestrator.runtime.population.loop import PopulationLoop


class PhaseWorker:
    def __init__(self, host: Host, device: str) -> None:
        self._host, self._device = host, device
        self._code = UserCode(host)
        self._weights = b""  # the last that it has seen, which the next phase usually starts from
        self._digest = ""

    def serve(self, conversation: Membership) -> None:
        received = conversation.take(Order)
        order = received.message
        if isinstance(order, ServerOrder):
            with users_traceback(self._host.release, order.worker.name, has_private_rows=False):
                serve_group(conversation, order, from_file(received.payload))
        assert isinstance(order, MemberOrder)
        with (
            users_traceback(self._host.release, order.worker.name, order.has_private_rows),
            strategy_for(self._host, conversation, order) as strategy,
        ):
            result = self._take_part(conversation, order, strategy, received.payload)
        conversation.send(conversation.leader, result)
        conversation.take(FetchWeights)
        conversation.send(conversation.leader, reports.FinalWeights(), self._weights)

    def _take_part(
        self, conversation: Membership, order: MemberOrder, strategy: Strategy, saved_tensors: bytearray
    ) -> reports.MemberResult:
        phase, task = order.team.phase, self._new_task(order)
        participant = self._new_participant(conversation, order, strategy, task)
        saved = from_file(saved_tensors)
        notes = self._start_from_weights(participant, strategy, task, saved)
        population = self._population_loop(strategy)
        checkpoint = MemberCheckpoint(participant, strategy, population)
        checks = strategy.checks = TriggerChecks(participant, strategy, task, checkpoint)
        reseed(participant.seed)
        if order.saved:
            checkpoint.restore(saved, order.saved)
        participant.show_progress()
        participant.report(reports.Ready(notes.get("loss_statistics")))
        learner, vote = participant.own_learner, None
        if phase.trains:
            kinds = layer_kinds(learner.module) if learner else {}
            if population:
                population.run(checks)
            else:
                TaskLoop(participant, strategy, checkpoint, checks).run(task)
            notes.pop("swapped_layers", None)
            if learner and (swapped := layer_kinds(learner.module).items() - kinds.items()):
                notes["swapped_layers"] = dict(sorted(swapped))
            tensors, _ = unpack(to_file(checkpoint.final_weights()))
            self._remember(pack(tensors, notes))
        else:
            vote = predict_all(participant, strategy, task)
            if learner and participant.reader.handed_out and not strategy.held_names:
                require_layers(learner.module, notes.get("swapped_layers", {}))
        participant.reader.lanes.close()
        participant.show_progress()
        # Under privacy, their number would tell how often it was drawn.
        batches = "its" if order.worker.group and order.worker.group.privacy else participant.reader.batches_taken
        logging.info("phase %s: %s processed %s batches", phase.name, order.worker.name, batches)
        return _result(participant, strategy, vote)

    def _remember(self, weights: bytes) -> None:
        self._weights, self._digest = weights, hashlib.sha256(weights).hexdigest()

    def _new_task(self, order: MemberOrder) -> Task:
        return new_task(self._code.task_class(order.worker.model), order.team.phase.data)

    def _new_participant(
        self, conversation: Membership, order: MemberOrder, strategy: Strategy, task: Task
    ) -> Participant:
        team, saved = order.team, order.saved or MemberState()
        model = team.phase.adapt(order.worker.model)
        device, learner = strategy.processor(self._device), None
        if model.has_module:
            seed = f"{team.seed}/{order.worker.weights_name}"  # Members that share weights start alike.
            module_class = self._code.module_class(order.worker.model)
            learner = strategy.new_learner(module_class, model, team.phase.data, order.fit, seed)
            if team.phase.trains:
                start_training(learner.module)
            else:
                learner.module.eval()
        ending = Ending(order.has_ended)
        lanes = Lanes(conversation, order, saved.position.taken)
        reader: Reader
        if team.rounds:
            reader = RoundReader(lanes, order, saved.position, ending, team.rounds.batches[order.worker.name])
        else:
            reader = Reader(lanes, order, saved.position, ending)
        participant = strategy.participant = Participant(
            conversation=conversation,
            worker=replace(order.worker, model=model),
            order=order,
            reader=reader,
            ending=ending,
            log=TrainingLog(conversation.status, model.name, saved.log),
            score_sums=ScoreSums(learner, model),
            own_learner=learner,
            late_tensors=LateTensors(learner, personal_tensors(learner, order.worker)) if learner else None,
            counts=saved.counts,
            is_restartable=not overrides(task, "train"),
        )
        conversation.status.skipped = dict(saved.position.skipped)
        single_rows = SingleRows(learner.module) if learner and not learner.is_fixed else None
        bind(task, participant, strategy, device, single_rows)
        return participant

    def _start_from_weights(
        self, participant: Participant, strategy: Strategy, task: Task, saved: dict[str, torch.Tensor]
    ) -> WeightsNotes:
        """Returns the notes for the weights that it will save."""
        order, data = participant.order, participant.team.phase.data
        lacks_weights = order.weights not in (None, self._digest)
        participant.report(reports.Inventory(lacks_weights, strategy.held_names))
        if lacks_weights:
            self._remember(bytes(participant.conversation.take(StartingWeights).payload))
        weights = from_file(self._weights) if order.weights else {}
        notes = (weights_notes(self._weights) if order.weights else WeightsNotes()) | data_notes(data)
        participant.matrices.update(under(tensor_names.MATRICES, weights))
        own = {name: tensor for name, tensor in weights.items() if not name.startswith(tensor_names.MATRICES)}
        if participant.late_tensors and own:
            if participant.personal:
                own = participant.late_tensors.with_full_names(own)
                own = participant.personal.start_from(own, saved, lacking=notes.pop("personal", ()))
            participant.late_tensors.load(own)
            participant.late_tensors.expect_all(participant.team.phase.trains)
            if order.saved:
                participant.late_tensors.expect_remade(own)
        if not participant.own_learner or not (data.is_raw or overrides(task, "preprocess")):
            return notes
        if order.statistics is not None:
            notes.pop("loss_statistics", None)
            measured = order.loss_statistics
            if not order.is_late:
                measured = fit_to_hooks(participant, self._rows_to_measure(strategy, task), loaded=set(own))
            if measured:
                notes["loss_statistics"] = measured
        if "loss_statistics" in notes:
            participant.own_learner.objective.use_statistics(notes["loss_statistics"])
        return notes

    def _population_loop(self, strategy: Strategy) -> "PopulationLoop | None":
        if not strategy.participant.team.population:
            return None
        # These are imported late, since every client would wait for them as it starts, and most need neither.
        from orchestrator.runtime.aggregation.population_member import PopulationMember
        from orchestrator.runtime.population.loop import PopulationLoop

        if not isinstance(strategy, PopulationMember):
            return None
        return PopulationLoop(self._host, strategy, self._code.task_class(strategy.participant.order.worker.model))

    def _rows_to_measure(self, strategy: Strategy, task: Task) -> RowsToMeasure:
        if population := self._population_loop(strategy):
            return population.rows_to_measure
        participant = strategy.participant
        measuring = self._new_task(participant.order)  # Whatever this other one's hooks remember is thrown away.
        measuring.context = task.context
        hooks = functools.partial(decode, measuring, participant, strategy, None)
        return functools.partial(rows_of_member, participant, hooks)


def _result(participant: Participant, strategy: Strategy, vote: reports.VoteResult | None) -> reports.MemberResult:
    reader, status = participant.reader, participant.conversation.status
    return reports.MemberResult(
        log=participant.log.state,
        scores=participant.score_sums.to_json(),
        vote=vote,
        processor=strategy.device,
        torch=str(torch.__version__),
        iterations=participant.counts.progress.iteration,
        sent=reader.lanes.sent,
        received=reader.lanes.received,
        done=reader.position.done,
        skipped=reader.batches_skipped,
        group=status.group,
        backend=status.backend,
    )
