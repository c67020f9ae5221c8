"""Federated averaging: both sides of a round."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from orchestrator.formats.topology import Group
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.training.learner import Learner


class GroupMember:
    """Uploads after every `every` batches and after its last. One that runs out early waits for the final mean."""

    def __init__(self, phase: Membership, group: Group, learner: Learner, batches: int) -> None:
        self._phase, self._group, self._learner, self._batches = phase, group, learner, batches
        self._server = str(group.server)
        self._done = self._samples = 0

    def after_batch(self, samples: int) -> None:
        self._done += 1
        self._samples += samples
        if self._done % self._group.every == 0 or self._done == self._batches:
            self._phase.send(self._server, "update", self._learner.export_parameters(), samples=self._samples)
            self._samples = 0
            if self._done < self._batches:
                self._adopt_mean()

    def finish(self) -> None:
        self._adopt_mean()

    def _adopt_mean(self) -> None:
        self._learner.import_parameters(self._phase.take("mean", self._server).payload)


def serve_rounds(phase: Membership, order: dict[str, Any]) -> None:
    uploads = {member: math.ceil(batches / order["every"]) for member, batches in order["batches"].items()}
    rounds = max(uploads.values())
    phase.send(phase.leader, "ready")
    for number in range(1, rounds + 1):
        # Always in the same order, since the order of a sum changes its rounding.
        updates = (phase.take("update", member) for member, count in uploads.items() if count >= number)
        mean = weighted_mean((update.payload, update.fields["samples"]) for update in updates)
        phase.progress["rounds"] = number
        for member, count in uploads.items():
            if count > number or number == rounds:
                phase.send(member, "mean", mean)


def weighted_mean(updates: Iterator[tuple[bytearray, int]]) -> bytes:
    total, samples = None, 0
    for content, weight in updates:
        values = torch.frombuffer(content, dtype=torch.float32)
        total = values.mul_(weight) if total is None else total.add_(values, alpha=weight)
        samples += weight
    assert total is not None
    return bytes(total.div_(samples).numpy().data)
