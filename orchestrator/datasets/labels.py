"""Which columns of a table are its labels, and what they are taken for."""

import re
from dataclasses import dataclass

from orchestrator.datasets.layout import DataError, Layout
from orchestrator.formats.flow import Padding

CLASSES, VALUES, EITHER, IGNORED, RAW = "classes", "values", "either", "ignored", "raw"


@dataclass(frozen=True)
class Labels:
    meaning: str = CLASSES
    named: tuple[str, ...] = ()  # by header name or index
    trailing: int | None = None  # or so many at the end
    features: int | None = None  # if neither is said, a table this wide has no labels; any other has one, last
    known: tuple[str, ...] = ()  # classes from an earlier file, which keep their numbers if there are no others
    pad: Padding | None = None

    def columns(self, layout: Layout) -> list[int]:
        if not self.named:
            count = int(layout.columns != self.features) if self.trailing is None else self.trailing
            found = list(range(layout.columns - count, layout.columns))
        else:
            found = [_column(layout, name) for name in self.named]
        if len(found) >= layout.columns or len(set(found)) < len(found):
            cause = f"the file has {layout.columns} columns, too few for {len(found)} different labels and a feature"
            raise DataError(layout.first_line, cause, "check experiment.data.label and .label_columns")
        return found


def _column(layout: Layout, label: str) -> int:
    names = [name.casefold() for name in layout.header]
    if label.strip().casefold() in names:
        return names.index(label.strip().casefold())
    if re.fullmatch(r"-?\d{1,9}", label, re.ASCII) and -layout.columns <= int(label) < layout.columns:
        return int(label) % layout.columns
    known = f"one of {', '.join(layout.header[:20])}, or " if layout.header else ""
    fix = f"set experiment.data.label to {known}an index from 0 to {layout.columns - 1}"
    raise DataError(layout.first_line, f"there is no column '{label}'", fix)
