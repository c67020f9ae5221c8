"""Every member takes the same step, on the mean of all members' gradients."""

import torch
import torch.distributed as dist

from orchestrator.formats.triggers import Moment
from orchestrator.runtime.strategies.direct import Direct
from orchestrator.runtime.training.batch import Batch


class AllReduce(Direct):
    def begin(self) -> None:
        learner = self.seat.learner
        dist.broadcast(learner.weights, src=0)
        # The gradient, then the rows, the batches that end here and the members at a barrier: one message for all.
        self._message = learner.gradient.new_zeros(len(learner.gradient) + 3)

    def step(self, batch: Batch) -> None:
        seat, passes = self.seat, self.seat.learner.model.epochs_per_batch
        for number in range(passes):
            outcome = seat.learner.backward(batch)
            if not number:
                seat.record(batch, *outcome)
            self._exchange(len(batch.features), is_last_pass=number == passes - 1)

    def barrier(self) -> None:
        """A member with nothing to add still takes the others' steps, so uneven counts hang nobody."""
        while self._exchange(0, at_barrier=True)[0]:
            pass

    def finish(self) -> None:
        while any(self._exchange(0)):
            pass

    def _exchange(self, rows: int, is_last_pass: bool = False, at_barrier: bool = False) -> tuple[bool, bool]:
        """Returns whether a step was taken, and whether any member is at a barrier."""
        seat, learner, message = self.seat, self.seat.learner, self._message
        is_sum = learner.model.loss.type == "sse"  # a loss that sums over its rows has a gradient that sums too
        torch.mul(learner.gradient, min(rows, 1) if is_sum else rows, out=message[:-3])
        message[-3:] = torch.tensor([rows, is_last_pass, at_barrier])
        dist.all_reduce(message)
        all_rows, batches, waiting = map(int, message[-3:].tolist())
        if all_rows:
            torch.div(message[:-3], 1 if is_sum else all_rows, out=learner.gradient)
            learner.updater.step(seat.rate())
        if batches:
            seat.count_step()
            seat.consumed += batches
            seat.phase.progress["rounds"] = seat.iteration
            seat.reach(Moment(seat.iteration, seat.epoch_at(seat.consumed)))
        return bool(all_rows), bool(waiting)
