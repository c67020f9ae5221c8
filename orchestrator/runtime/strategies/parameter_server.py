"""Members send gradients, and the servers take the steps."""

from orchestrator.runtime.strategies.served import Served
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.shared_weights import Update


class ParameterServer(Served):
    allows_own_optimizer = False

    def begin(self) -> None:
        if self.group.sync == "bsp":
            self.cut_batches()
        super().begin()

    def step(self, batch: Batch) -> None:
        seat, learner = self.seat, self.seat.learner
        lr = seat.rate(seat.counts.moment.iteration) if self.group.sync == "bsp" else seat.own_rate()
        for left in reversed(range(learner.model.epochs_per_batch)):
            outcome = learner.backward(batch)
            if left == learner.model.epochs_per_batch - 1:
                seat.record(batch, *outcome)
                seat.count_step()
            update = self.weights.gradient_update()
            self.push_update(update, len(batch.features), int(not left), lr=lr, share_of_step=self.share_of_step())

    def finish(self) -> None:
        self.check_own_optimizer()
        if self.seat.counts.has_stepped and (changes := self.weights.changes()):  # made after its last step
            self.push_update(Update(changes=changes), weight=0, iterations=0)
        super().finish()
