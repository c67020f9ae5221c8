"""The bytes of updates and weights that a group exchanges. No I/O here.

Weights count when a member has trained from them, or ends with them. Those that it gets only for a check or after a
restart do not, so the count is the same whenever the checks and the faults come.
"""

from collections.abc import Callable

from orchestrator.protocol.aggregation import WEIGHTS
from orchestrator.protocol.saved_state import ExchangedBytes


class ByteCount:
    def __init__(self, saved: ExchangedBytes, reply_bytes: Callable[[str, bool], int]) -> None:
        self.up, self.down = saved.up, saved.down
        self._has_full_model = set(saved.has_full_model)
        self._changing = saved.changing
        self._has_counted_weights = bool(saved.has_full_model)
        self._reply_bytes = reply_bytes

    def add_download(self, member: str, matrix: str) -> None:
        if matrix != WEIGHTS:
            self.down += self._reply_bytes(matrix, True)
        elif member in self._has_full_model:
            self.add_weights(first=0, later=1)
        else:
            self.add_weights(first=1, later=0)
            self._has_full_model.add(member)

    def add_weights(self, first: int, later: int) -> None:
        """For so many that get them for the first time, and so many that have had them before."""
        self.down += first * self._reply_bytes(WEIGHTS, True) + later * self._changing_bytes()
        self._has_counted_weights = True

    def forget(self, member: str) -> None:
        self._has_full_model.discard(member)

    def state(self) -> ExchangedBytes:
        changing = self._changing_bytes() if self._has_counted_weights else self._changing
        return ExchangedBytes(self.up, self.down, tuple(sorted(self._has_full_model)), changing)

    def _changing_bytes(self) -> int:
        """Shards that start from a checkpoint do not know yet which tensors change."""
        return max(self._changing, self._reply_bytes(WEIGHTS, False))
