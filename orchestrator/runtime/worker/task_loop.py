"""Run a task's `train`, from the group's first weights to the last check."""

import torch

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.ending import OVERRAN, Stop
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.runtime.worker.trigger_checks import TriggerChecks


class TaskLoop:
    def __init__(
        self, participant: Participant, strategy: Strategy, checkpoint: MemberCheckpoint, checks: TriggerChecks
    ) -> None:
        self._participant = participant
        self._strategy = strategy
        self._checkpoint = checkpoint
        self._checks = checks
        self._is_own = not participant.is_restartable
        self._after_loop: tuple[int, Tensors] | None = None  # the iteration, and the model as the task's loop left it
        self._pushes = 0  # to matrices, by then
        if self._is_own:
            participant.ending.before_first_loop = checkpoint.find_task_state
            group = participant.worker.group
            are_edits_undone = group is not None and group.privacy is not None
            if (participant.controls.validate or participant.controls.end) and not are_edits_undone:
                participant.ending.after_loops = self._note_loop_end

    def run(self, task: Task) -> None:
        participant = self._participant
        self._strategy.begin()
        if self._is_own and participant.order.has_ended:  # its code after the loop has yet to run
            self._checkpoint.keep_as_ended()
            self._train(task)
        elif not participant.ending.has_fired:
            self._train(task)
        is_edited = self._is_edited()
        self._strategy.finish()
        if self._checks.has_final_check:
            self._checks.attend(
                is_automatic=False, attendees=self._strategy.finishers, is_final=True, is_edited=is_edited
            )

    def _train(self, task: Task) -> None:
        try:
            task.train(task.context)
        except StopIteration:  # from `next` on an iterator that the end has cut short
            if not self._participant.ending.has_fired:
                raise
            self._discard_overrun()
        except Stop as stop:
            if stop.is_late:
                self._discard_overrun()
        else:
            self._require_iterations()

    def _discard_overrun(self) -> None:
        self._after_loop = None
        self._checkpoint.has_overrun = True
        if self._participant.order.speaks_for_team:
            self._participant.notify(OVERRAN)

    def _require_iterations(self) -> None:
        participant = self._participant
        if participant.counts.iteration or participant.ending.has_fired:
            return
        if not participant.reader.handed_out or not participant.order.speaks_for_team:
            return
        idle = [] if participant.team.rounds else list(participant.controls.by_key())  # Rounds end by themselves.
        idle += self._strategy.keys_that_count_iterations()
        if idle:
            cause = f"the task ended no iteration, so `{idle[0]}` could not act"
            raise RuntimeFault(f"{cause}. Call context.advance after each update, or use context.step.")

    def _note_loop_end(self) -> None:
        copies = {name: tensor.detach().clone() for name, tensor in self._tensors().items()}
        self._after_loop, self._pushes = (self._participant.counts.iteration, copies), self._participant.pushes

    def _is_edited(self) -> bool:
        """Whether the task changed the weights after its loop, as it does when it loads their moving average."""
        if not self._after_loop or self._after_loop[0] != self._participant.counts.iteration:
            return False
        before, now = self._after_loop[1], self._tensors()
        is_same = before.keys() == now.keys() and all(torch.equal(before[name], now[name]) for name in now)
        return not is_same or self._pushes != self._participant.pushes

    def _tensors(self) -> Tensors:
        return self._participant.late_tensors.present() if self._participant.late_tensors else {}
