"""A private group's server looks at each command before it is carried out."""

from orchestrator.domain.tensor_names import OWN_MODULE
from orchestrator.protocol import aggregation, reports
from orchestrator.protocol.aggregation import GRADIENT, WEIGHTS, Command, Index
from orchestrator.protocol.privacy import Receipt
from orchestrator.runtime.aggregation.shard import trainable_bytes
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.roles import Membership

_UNPROTECTED = "which `privacy` does not protect"


class Guard:
    """Only the parameters that train from the start get noise, so nothing else may change. No round goes unpaid."""

    def __init__(self, conversation: Membership) -> None:
        self._conversation = conversation
        self._trainable: set[str] = set()

    def before(self, command: Command) -> None:
        if isinstance(command, aggregation.CreateMatrix):
            self._on_create(command)
        elif isinstance(command, aggregation.DeclareTensors):
            cause = f"{_shown(command.upload.index[0][0])} was made from a participant's rows during training"
            raise RuntimeFault(f"{cause}, {_UNPROTECTED}. Make it, with its size, in the model's `factory`.")
        elif isinstance(command, aggregation.Apply):
            for contribution in command.contributions:
                self._check_update(contribution.upload.index)
            self._conversation.send(self._conversation.leader, reports.PayForRound())
            self._conversation.take(Receipt)

    def _on_create(self, command: aggregation.CreateMatrix) -> None:
        assert command.matrix == WEIGHTS  # A task's own matrices are refused where it makes them.
        self._trainable = set(command.trainable or ())
        self._conversation.send(self._conversation.leader, reports.UpdateSize(trainable_bytes(command)))

    def _check_update(self, index: Index) -> None:
        keys = {key for key, _, _ in index}
        expected = {GRADIENT + name for name in self._trainable}
        if frozen := sorted(expected - keys):
            cause = f"the task has frozen {_shown(frozen[0][1:])}, and the noise of `privacy` would still change it"
            raise RuntimeFault(f"{cause}. Freeze it in the model's `factory`.")
        if others := sorted(keys - expected):
            cause = f"{_shown(others[-1][1:])} changes with the training rows, {_UNPROTECTED}"
            raise RuntimeFault(
                f"{cause}: only parameters that train from the start get noise. In place of a norm with running "
                "statistics, use GroupNorm, LayerNorm or `track_running_stats=False`."
            )


def _shown(name: str) -> str:
    return name.removeprefix(OWN_MODULE)
