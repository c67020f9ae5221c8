"""Statistics of the training rows, from which no single row can be worked out."""

from dataclasses import replace

from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.protocol.measurement import Measurement
from orchestrator.statistics import whole_blocks
from orchestrator.statistics.disclosure import disclosed


def disclose_statistics(cutter: Cutter, trained: list[Cut]) -> Measurement | None:
    """What `Cutter.measure` gives, or None if there are too few rows."""
    cuts = [cut for cut in map(in_whole_blocks, trained) if cut.start < cut.stop]
    return disclosed(cutter.measure(cuts), cutter.rows(cuts)) if cuts else None


def in_whole_blocks(cut: Cut) -> Cut:
    """Rows that are set aside count too, or a run with them and one without would differ by a few rows."""
    rows = whole_blocks(cut.start, cut.stop)
    return Cut(replace(cut.data, set_aside=None), rows.start, rows.stop, is_shuffled=False)
