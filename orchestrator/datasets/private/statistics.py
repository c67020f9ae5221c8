"""Statistics of the training rows, from which no single row can be worked out."""

from dataclasses import replace
from typing import Any

from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.statistics import MIN_ROWS
from orchestrator.statistics.disclosure import disclosed


def disclose_statistics(cutter: Cutter, trained: list[Cut]) -> dict[str, Any] | None:
    """What `Cutter.measure` gives, or None if there are too few rows."""
    cuts = [cut for cut in map(_whole_blocks, trained) if cut.start < cut.stop]
    return disclosed(cutter.measure(cuts), cutter.rows(cuts)) if cuts else None


def _whole_blocks(cut: Cut) -> Cut:
    """Two choices of `rows` then differ by whole blocks, or not at all. So rows that are set aside count too."""
    data = replace(cut.data, set_aside=None)
    return replace(cut, data=data, start=cut.start + -cut.start % MIN_ROWS, stop=cut.stop - cut.stop % MIN_ROWS)
