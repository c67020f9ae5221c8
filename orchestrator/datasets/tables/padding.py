"""Bring rows of unequal length to one length."""

from collections.abc import Iterable, Iterator

from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.reading import Reading
from orchestrator.datasets.tables.layout import Layout, split
from orchestrator.domain.experiment import Padding


def padded(
    lines: Iterable[tuple[int, str]], layout: Layout, reading: Reading, pad: Padding
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row: `pad.length` features, then the labels. Those are a row's last cells, or its first."""
    length = pad.length or 0
    label_count, is_label_first = _label_cells(reading, layout)
    filler = f"{pad.value!r}".replace(".", "," if layout.decimal_comma else ".")
    for number, line in lines:
        cells = split(line, layout.separator)
        while cells and not cells[-1]:  # A spreadsheet fills short rows with empty cells.
            cells.pop()
        count = len(cells) - label_count
        if not 0 < count <= length:
            cause = f"this row has {max(count, 0)} features, and rows are padded to {pad.length}"
            fix = "complete the row" if count <= 0 else "shorten it, or let the model take more"
            raise DataError(number, cause, fix, kind=Kind.RAGGED)
        if is_label_first:
            labels, features = cells[:1], cells[1:]
        else:
            features, labels = cells[:count], cells[count:]
        fill = [filler] * (length - count)
        yield number, (fill + features if pad.side == "left" else features + fill) + labels


def _label_cells(reading: Reading, layout: Layout) -> tuple[int, bool]:
    """How many of a row's cells are labels, and whether they come first."""
    if reading.labels_file:
        return 0, False
    if reading.named == ("0",):
        return 1, True
    if reading.named:
        cause = "rows of unequal length have no fixed columns"
        raise DataError(layout.first_line, cause, "put the label last, or say 0")
    return (1 if reading.trailing is None else reading.trailing), False
