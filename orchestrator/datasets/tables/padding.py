"""Bring rows of unequal length to one length."""

from collections.abc import Iterable, Iterator

from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.reading import Reading
from orchestrator.datasets.tables.layout import Layout, split
from orchestrator.domain.experiment import Padding


def padded(
    lines: Iterable[tuple[int, str]], layout: Layout, labels: Reading, pad: Padding
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row: `pad.length` features, then the labels. Those are a row's last cells, or its first."""
    count, is_first = len(labels.named) or (1 if labels.trailing is None else labels.trailing), labels.named == ("0",)
    if labels.labels_file:
        count, is_first = 0, False
    elif labels.named and not is_first:
        raise DataError(
            layout.first_line, "rows of unequal length have no fixed columns", "put the label last, or say 0"
        )
    filler = f"{pad.value!r}".replace(".", "," if layout.decimal_comma else ".")
    for number, line in lines:
        cells = split(line, layout.separator)
        while cells and not cells[-1]:  # a spreadsheet fills short rows with empty cells
            cells.pop()
        cut = len(cells) - count
        features, marks = (cells[1:], cells[:1]) if is_first else (cells[:cut], cells[cut:])
        if not 0 < cut <= (pad.length or 0):
            cause = f"this row has {max(cut, 0)} features, and rows are padded to {pad.length}"
            fix = "complete the row" if cut <= 0 else "shorten it, or let the model take more"
            raise DataError(number, cause, fix, kind=Kind.RAGGED)
        fill = [filler] * ((pad.length or 0) - cut)
        yield number, [*(fill + features if pad.side == "left" else features + fill), *marks]
