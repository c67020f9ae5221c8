"""The median, the trimmed mean and Krum. All updates weigh the same, as a faulty participant may claim any rows."""

from collections import Counter
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from orchestrator.protocol.orders import ServerOrder
from orchestrator.runtime.aggregation.combiner import CollectedRound, Combiner, ParticipantUpdate
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.shared_weights import is_finite
from orchestrator.runtime.optimizers.first_order import Tensors

BLOCK_NUMBERS = 1 << 20  # Updates are stacked this many numbers at a time, so that they are not all held twice.


class RobustCombiner(Combiner):
    def __init__(self, order: ServerOrder, notify: Callable[[str], None]) -> None:
        super().__init__(order, notify)
        self._troubles: Counter[str] = Counter()

    def combine(self, collected: CollectedRound) -> Tensors:
        settings, count = self.settings, len(collected.updates)
        if count < settings.least_updates:
            self._report_too_few(collected)
            return {}
        updates = self._finite_updates(collected)
        known_faulty = count - len(updates)
        columns = {key: _column(key, updates) for key in collected.part_keys() if any(key in x.parts for x in updates)}
        if settings.type == "krum":
            # A count of batches differs by as much between honest participants of different sizes.
            measured = [column for key, column in columns.items() if _is_continuous(collected.values[key[1:]])]
            chosen = krum(measured, max(0, settings.faulty - known_faulty), settings.keep)
            return {key: _mean([column[place] for place in chosen]) for key, column in columns.items()}
        cut = (len(updates) - 1) // 2  # The median is what the most trimming leaves.
        if settings.type == "trimmed_mean":
            cut = max(0, settings.trimmed(count) - known_faulty)
        return {key: trimmed_mean(column, cut) for key, column in columns.items()}

    def _finite_updates(self, collected: CollectedRound) -> list[ParticipantUpdate]:
        finite = []
        for update in collected.updates:
            if all(map(is_finite, update.parts.values())):
                finite.append(update)
            else:
                where = f"of participant {update.participant} in round {collected.number}"
                self._tell_of("not finite", f"left out the update {where}, which is not finite")
        if not finite:
            raise RuntimeFault(f"no update of round {collected.number} is finite. Lower the optimizer's lr.")
        return finite

    def _report_too_few(self, collected: CollectedRound) -> None:
        needs = f"{self.settings.type} needs {self.settings.least_updates} updates"
        cause = f"{needs}, and round {collected.number} had {len(collected.updates)}"
        if self.group.waits_for_all:  # Then no later round has more.
            raise RuntimeFault(f"{cause}. Give rows to more of {self.group.name}'s members, or raise its `fraction`.")
        self._tell_of("too few", f"kept the weights as they were: {cause}")

    def _tell_of(self, trouble: str, text: str) -> None:
        """A trouble may come in every round, so only the 1st, 2nd, 4th, 8th and so on are told."""
        self._troubles[trouble] += 1
        times = self._troubles[trouble]
        if times.bit_count() == 1:
            self.notify(text if times == 1 else f"{text} ({times} times so far)")


def trimmed_mean(column: list[Tensor], cut: int) -> Tensor:
    """For each coordinate of these flat tensors, the mean without its `cut` smallest and `cut` largest values."""
    if column[0].is_complex():
        return torch.view_as_complex(trimmed_mean(_as_real(column), cut).view(-1, 2))
    means = [torch.empty(0, dtype=column[0].dtype)]
    for block in _blocks(column):
        block.numpy().sort(axis=0)  # NumPy's is several times quicker than PyTorch's.
        means.append(block[cut : len(column) - cut].mean(dim=0))
    return torch.cat(means)


def krum(columns: list[list[Tensor]], faulty: int, keep: int) -> list[int]:
    """The places of the `keep` updates with the least squared distance to their n - faulty - 2 nearest others.

    A column has each update's part of one tensor. Of updates that are equally near, the first is taken.
    """
    count = len(columns[0])
    products = torch.zeros(count, count, dtype=torch.float64)
    for column in columns:
        for block in _blocks(_as_real(column)):
            wide = block.double()
            products.addmm_(wide, wide.T)
    squares = products.diagonal()
    # Both halves are added, so that rounding cannot part the distance from a to b and that from b to a.
    distances = (squares[:, None] + squares[None, :]) - (products + products.T)
    distances = distances.nan_to_num(nan=torch.inf, posinf=torch.inf, neginf=torch.inf).fill_diagonal_(torch.inf)
    scores = distances.sort(dim=1).values[:, : max(1, count - faulty - 2)].sum(dim=1)
    return sorted(scores.argsort(stable=True)[:keep].tolist())


def _column(key: str, updates: list[ParticipantUpdate]) -> list[Tensor]:
    """Each update's part of one tensor."""
    unchanged = next(update.parts[key] for update in updates if key in update.parts)
    unchanged = unchanged.new_zeros(()).expand_as(unchanged)
    return [update.parts.get(key, unchanged) for update in updates]


def _blocks(column: list[Tensor]) -> Iterator[Tensor]:
    """Copies of a stretch of coordinates, with a row for each update."""
    width = max(1, BLOCK_NUMBERS // len(column))
    for start in range(0, len(column[0]), width):
        yield torch.stack([part[start : start + width] for part in column])


def _mean(column: list[Tensor]) -> Tensor:
    return sum(column[1:], start=column[0]) / len(column)


def _as_real(column: list[Tensor]) -> list[Tensor]:
    return [torch.view_as_real(part).flatten() if part.is_complex() else part for part in column]


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
