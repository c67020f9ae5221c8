"""Run a task's `train`, from the group's first weights to the last meeting."""

import torch

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.task import Task
from orchestrator.runtime.training.ending import Stop
from orchestrator.runtime.training.meetings import Meetings
from orchestrator.runtime.training.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.training.optimizers import Tensors
from orchestrator.runtime.training.seat import Seat


class TaskLoop:
    def __init__(self, seat: Seat, strategy: Alone, checkpoint: MemberCheckpoint, meetings: Meetings) -> None:
        self._seat, self._strategy, self._checkpoint, self._meetings = seat, strategy, checkpoint, meetings
        self._is_own = not seat.is_restartable
        self._after_loop: tuple[int, Tensors] | None = None  # the iteration, and the model as the task's loop left it
        self._pushes = 0  # to matrices, by then
        if self._is_own:
            seat.ending.before_first_loop = checkpoint.find_task_state
            if seat.controls.validate or seat.controls.end:
                seat.ending.after_loops = self._note_loop_end

    def run(self, task: Task) -> None:
        seat = self._seat
        self._strategy.begin()
        if self._is_own and seat.order.has_ended:  # its code after the loop has yet to run
            self._checkpoint.keep_as_ended()
            self._train(task)
        elif not seat.ending.has_fired:
            self._train(task)
        is_edited = self._is_edited()
        self._strategy.finish()
        if seat.controls.validate or seat.controls.end:
            self._meetings.attend(seat.counts.moment, is_automatic=False, is_final=True, is_edited=is_edited)

    def _train(self, task: Task) -> None:
        try:
            task.train(task.context)
        except StopIteration:  # from `next` on an iterator that the end has cut short
            if not self._seat.ending.has_fired:
                raise
            self._discard_overrun()
        except Stop as stop:
            if stop.is_late:
                self._discard_overrun()
        else:
            self._require_iterations()

    def _discard_overrun(self) -> None:
        seat, self._after_loop = self._seat, None
        self._checkpoint.has_overrun = True
        if seat.order.holds_weights:
            notice = "was stopped by `end` outside a loop over its batches, so the rest of its task's train did not run"
            seat.phase.send(seat.phase.leader, "note", notice=notice)

    def _require_iterations(self) -> None:
        seat, group = self._seat, self._seat.worker.group
        if seat.counts.iteration or seat.ending.has_fired or not (seat.reader.handed_out and seat.order.holds_weights):
            return
        triggers = {"end": seat.controls.end, "validation": seat.controls.validate}
        idle = [key for key, trigger in (triggers | {"checkpoint": seat.controls.checkpoint}).items() if trigger]
        if group and group.strategy == "fedavg" and seat.own_learner and seat.order.team.turns > group.every:
            idle.append("every")
        if idle:
            cause = f"the task ended no iteration, so `{idle[0]}` could not act"
            raise RuntimeFault(f"{cause}. Call context.advance after each update, or use context.step.")

    def _note_loop_end(self) -> None:
        copies = {name: tensor.detach().clone() for name, tensor in self._tensors().items()}
        self._after_loop, self._pushes = (self._seat.counts.iteration, copies), self._seat.pushes

    def _is_edited(self) -> bool:
        """Whether the task changed the weights after its loop, as it does when it loads their moving average."""
        if not self._after_loop or self._after_loop[0] != self._seat.counts.iteration:
            return False
        before, now = self._after_loop[1], self._tensors()
        is_same = before.keys() == now.keys() and all(torch.equal(before[name], now[name]) for name in now)
        return not is_same or self._pushes != self._seat.pushes

    def _tensors(self) -> Tensors:
        return self._seat.late_tensors.present() if self._seat.late_tensors else {}
