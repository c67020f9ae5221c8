"""The bytes of updates and weights that a group exchanges. No I/O here.

Weights count when a member has trained from them, or ends with them. Those that it gets only for a check or after a
restart do not, so the count is the same whenever the checks and the faults come.
"""

from collections.abc import Callable, Iterable

from orchestrator.protocol.aggregation import GRADIENT, WEIGHTS, Contribution
from orchestrator.protocol.saved_state import ExchangedBytes


class ByteCount:
    def __init__(self, saved: ExchangedBytes, reply_bytes: Callable[[str, bool], int]) -> None:
        self.up, self.down = saved.up, saved.down
        self._has_full_model = set(saved.has_full_model)
        self._changing = saved.changing
        self._has_counted_weights = bool(saved.has_full_model)
        self._reply_bytes = reply_bytes
        self._steps, self._counted_at = saved.steps, dict(saved.counted_at)
        self.bytes_spared: Callable[[int], int] | None = None  # by compression, for one who is so many steps behind

    def add_download(self, member: str, matrix: str) -> None:
        if matrix != WEIGHTS:
            self.down += self._reply_bytes(matrix, True)
            return
        self.deduct_spared([member])
        if member in self._has_full_model:
            self.add_weights(first=0, later=1)
        else:
            self.add_weights(first=1, later=0)
            self._has_full_model.add(member)

    def add_weights(self, first: int, later: int) -> None:
        """For so many that get them for the first time, and so many that have had them before."""
        self.down += first * self._reply_bytes(WEIGHTS, True) + later * self._changing_bytes()
        self._has_counted_weights = True

    def deduct_spared(self, receivers: Iterable[str]) -> None:
        """Under compression, those who have had weights before get only the differences since."""
        if not self.bytes_spared:
            return
        for name in receivers:
            if name in self._counted_at:
                self.down -= self.bytes_spared(self._steps - self._counted_at[name])
            self._counted_at[name] = self._steps

    def note_applied(self, contributions: list[Contribution]) -> None:
        keys = (key for each in contributions for key, _, _ in each.upload.index)
        if self.bytes_spared and any(key.startswith(GRADIENT) for key in keys):
            self._steps += 1

    def forget(self, member: str) -> None:
        self._counted_at.pop(member, None)
        self._has_full_model.discard(member)

    def state(self) -> ExchangedBytes:
        changing = self._changing_bytes() if self._has_counted_weights else self._changing
        has_full_model = tuple(sorted(self._has_full_model))
        return ExchangedBytes(self.up, self.down, has_full_model, changing, self._steps, dict(self._counted_at))

    def _changing_bytes(self) -> int:
        """Shards that start from a checkpoint do not know yet which tensors change."""
        return max(self._changing, self._reply_bytes(WEIGHTS, False))
