"""Members send gradients, and the servers take the steps."""

import contextlib

from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.host import Host
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy


def member(host: Host, conversation: Membership, order: MemberOrder) -> contextlib.nullcontext[Strategy]:
    assert order.worker.group
    return contextlib.nullcontext(GradientSender(order.worker.group))


class GradientSender(ServerBackedStrategy):
    allows_own_optimizer = False

    def begin(self) -> None:
        if self.group.sync == "bsp":
            self.cut_batches()
        super().begin()

    def step(self, batch: Batch) -> None:
        participant, learner = self.participant, self.participant.learner
        is_in_lockstep = self.group.sync == "bsp"
        lr = participant.rate(participant.counts.progress.iteration) if is_in_lockstep else participant.own_rate()
        passes = learner.model.epochs_per_batch
        for number in range(passes):
            outcome = learner.backward(batch)
            if number == 0:
                participant.record(batch, *outcome)
                participant.count_step()
            self.push_update(
                self.weights.gradient_update(),
                weight=len(batch.features),
                iterations=1 if number == passes - 1 else 0,
                lr=lr,
                share_of_step=self.share_of_step(),
            )

    def finish(self) -> None:
        self.check_own_optimizer()
        if self.participant.counts.has_stepped and (changes := self.weights.changes()):  # made after its last step
            self.push_update(Update(changes=changes), weight=0, iterations=0)
        super().finish()
