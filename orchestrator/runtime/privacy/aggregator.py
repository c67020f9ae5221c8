"""The mean of a private round."""

import torch

from orchestrator.domain.topology import Privacy
from orchestrator.protocol.aggregation import Contribution, Index
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.learning.shared_weights import wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater
from orchestrator.runtime.privacy.randomness import add_noise


class NoisyMean(Aggregator):
    """Neither the noise nor the divisor depends on who was drawn, or on who has answered."""

    def __init__(self, updater: Updater | None, privacy: Privacy, expected: float) -> None:
        """`expected` is the number of participants in a round, on average."""
        super().__init__(updater)
        self._expected = expected
        self._deviation = privacy.noise * privacy.clip / expected
        self._trainable: list[str] = []

    def begin(self, index: Index, trainable: list[str]) -> None:
        self._trainable = trainable

    def divisors(self, contributions: list[Contribution], size: float) -> dict[str, float]:
        return {key: self._expected for each in contributions for key, _, _ in each.upload.index}

    def amend(self, values: Tensors, gradients: Tensors, changes: Tensors) -> None:
        assert not changes and gradients.keys() <= set(self._trainable), "a member sent what gets no noise"
        for name in self._trainable:
            if name not in gradients:
                gradients[name] = torch.zeros_like(values[name], dtype=wide_type(values[name].dtype))
            add_noise(gradients[name], self._deviation)
