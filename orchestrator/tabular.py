"""Rows that convert to a data frame, and display as a table in Jupyter."""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from orchestrator.errors import UsageError
from orchestrator.templating import render

if TYPE_CHECKING:
    from pandas import DataFrame


def pandas() -> ModuleType:
    """It is optional, and slow to import."""
    try:
        return importlib.import_module("pandas")
    except ImportError:
        raise UsageError("data frames need pandas. Install it: `pip install pandas`.") from None


class Tabular:
    def rows(self) -> tuple[str, Sequence[Mapping[str, object]]]:
        """A title, and the rows."""
        raise NotImplementedError

    def to_frame(self) -> "DataFrame":
        _, rows = self.rows()
        return pandas().DataFrame(rows)

    def _repr_html_(self) -> str:
        title, rows = self.rows()
        return render("report/table.html.j2", title=title, rows=rows).decode()
