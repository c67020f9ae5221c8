"""A task that trains the model with an optimizer of its own. The spec's settings must still act, or be refused."""

import functools

import torch
from torch import Tensor

from orchestrator.domain.model import Optimizer
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.loss_scale import LossScale
from orchestrator.runtime.worker.participant import Participant


class OwnOptimizer:
    """FedProx's term, `l1` and `l2` are added to the gradients of the task's backward passes, as if in its loss."""

    def __init__(self, participant: Participant, is_allowed: bool) -> None:
        self.participant, self._learner, self._is_allowed = participant, participant.learner, is_allowed
        self._hooked: dict[str, Tensor] = {}
        self._penalised_at: dict[str, Tensor] = {}  # the value that each parameter had then
        self._loss_scale = LossScale() if self._penalties() else None
        self._is_settled = False
        self.note_weights()
        self._hook_new_parameters()

    def watch_this_thread(self) -> None:
        """For a task that runs on another thread than the one that made this."""
        if self._loss_scale:
            self._loss_scale.watch_this_thread()

    def note_weights(self) -> None:
        """What the parameters are before the task has a hand in them."""
        if not self._is_settled:
            self._untouched = {name: each.detach().clone() for name, each in self._learner.parameters().items()}

    def check(self) -> None:
        """At the end of each iteration. Once the task has shown how it trains, there is nothing more to compare."""
        self._hook_new_parameters()
        if self._is_settled or not self.participant.reader.handed_out:
            return
        parameters, untouched = self._learner.parameters(), self._untouched
        if not self.participant.counts.has_stepped:
            if all(name in untouched and torch.equal(x, untouched[name]) for name, x in parameters.items()):
                return
            self._check_settings()
        self._is_settled, self._untouched = True, {}

    def _check_settings(self) -> None:
        model = self._learner.model
        if not self._is_allowed:
            raise RuntimeFault(
                "the task changed the model itself, and its group shares only gradients. Use context.step."
            )
        if self._penalties() and not self._penalised_at:
            cause = f"the task trains without a backward pass, so `{self._penalties()[0]}` cannot act"
            raise RuntimeFault(f"{cause}. Remove that key, and add the term in the task.")
        ignored = [key for key in ("schedule", "clip_range", "clip_norm") if getattr(model.optimizer, key)]
        ignored += ["epochs_per_batch"] if model.epochs_per_batch > 1 else []
        if ignored:
            cause = f"the task trains with an optimizer of its own, so `{ignored[0]}` of {model.name} cannot act"
            raise RuntimeFault(f"{cause}. Remove that key, or use context.step.")
        if model.optimizer != Optimizer.of("adam") and self.participant.order.speaks_for_team:
            self.participant.notify(
                f"trains with its task's own optimizer, and not with the `optimizer` of {model.name}"
            )

    def _penalties(self) -> list[str]:
        learner = self._learner
        strengths = {"proximal": learner.proximal, "l1": learner.model.l1, "l2": learner.model.l2}
        return [key for key, strength in strengths.items() if strength]

    def _hook_new_parameters(self) -> None:
        if not self._penalties() or not self._is_allowed:
            return
        for name, parameter in self._learner.trainable().items():
            if self._hooked.get(name) is not parameter:
                self._hooked[name] = parameter
                parameter.register_hook(functools.partial(self._penalised, name, parameter))

    def _penalised(self, name: str, parameter: Tensor, gradient: Tensor | None) -> Tensor | None:
        learner = self._learner
        if learner.is_in_backward or gradient is None:
            return None  # `context.step` adds the terms itself
        value = parameter.detach()
        is_unmoved = name in self._penalised_at and torch.equal(value, self._penalised_at[name])
        if is_unmoved and parameter.grad is not None and parameter.grad.to_dense().any():
            return None  # the task sums several gradients for one step, and the first had the terms
        assert self._loss_scale
        self._penalised_at[name], terms = value.clone(), torch.zeros_like(value)
        learner.add_proximal_term(name, parameter, terms)
        learner.updater.penalise(value, terms)
        return gradient.to_dense().add(terms, alpha=self._loss_scale.factor)
