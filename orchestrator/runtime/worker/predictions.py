"""A worker's answers in a prediction phase, sent on in parts so that they never pile up."""

import torch
from torch import Tensor

from orchestrator.domain import codes
from orchestrator.protocol.reports import PredictionPart
from orchestrator.runtime.learning.score_sums import Answers
from orchestrator.runtime.learning.serialization import to_file
from orchestrator.runtime.worker.participant import Participant

PART_BYTES, PART_BATCHES = 8 << 20, 4096


class Predictions:
    def __init__(self, participant: Participant, owner: str, is_own: bool = False, is_vote: bool = False) -> None:
        """If the answers are a task's own, they come with no confidence."""
        self._participant, self._model = participant, participant.worker.model
        self._owner = owner
        self._is_own, self._is_vote = is_own, is_vote
        self._kept: list[dict[str, Tensor]] = []
        self._bytes = self._parts = 0

    def add(self, places: Tensor, answers: Answers, participant: int | None = None) -> None:
        """`protocol.places` says what a place is. Rows that must stay on their device are left out."""
        columns = {"given": answers.given, "right": answers.right, "confidence": answers.confidence}
        if answers.given.is_floating_point() and self._model.predicts == codes.INPUTS:  # not the whole row again
            none = answers.given[:, :0]
            columns = {"given": none, "right": none, "error": (answers.given - answers.right).square().mean(dim=1)}
        elif answers.given.is_floating_point() or self._is_own:
            del columns["confidence"]
        elif self._model.detector and not self._is_vote:
            columns["error"] = columns.pop("confidence")
        if participant is not None:  # whose personal tensors gave the answers
            columns["participant"] = torch.full_like(places, participant)
        kept = places >= 0
        if kept.any():
            self._kept.append({key: value.cpu()[kept] for key, value in ({"places": places} | columns).items()})
            self._bytes += sum(value.nbytes for value in self._kept[-1].values())
        if self._bytes > PART_BYTES or len(self._kept) > PART_BATCHES:
            self.flush()

    def flush(self) -> None:
        if not self._kept:
            return
        conversation = self._participant.conversation
        if self._parts:
            conversation.await_delivery(conversation.leader)
        content = to_file({key: torch.cat([part[key] for part in self._kept]) for key in self._kept[0]})
        self._participant.report(PredictionPart(f"{self._owner}/{self._parts}"), content)
        self._kept, self._bytes = [], 0
        self._parts += 1
