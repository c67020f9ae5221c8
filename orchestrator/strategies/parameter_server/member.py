"""Members send gradients, and the servers take the steps."""

from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.shared_weights import Update


class ParameterServer(ServerBackedStrategy):
    allows_own_optimizer = False

    def begin(self) -> None:
        if self.group.sync == "bsp":
            self.cut_batches()
        super().begin()

    def step(self, batch: Batch) -> None:
        participant, learner = self.participant, self.participant.learner
        lr = (
            participant.rate(participant.counts.moment.iteration)
            if self.group.sync == "bsp"
            else participant.own_rate()
        )
        for left in reversed(range(learner.model.epochs_per_batch)):
            outcome = learner.backward(batch)
            if left == learner.model.epochs_per_batch - 1:
                participant.record(batch, *outcome)
                participant.count_step()
            update = self.weights.gradient_update()
            self.push_update(update, len(batch.features), int(not left), lr=lr, share_of_step=self.share_of_step())

    def finish(self) -> None:
        self.check_own_optimizer()
        if self.participant.counts.has_stepped and (changes := self.weights.changes()):  # made after its last step
            self.push_update(Update(changes=changes), weight=0, iterations=0)
        super().finish()
