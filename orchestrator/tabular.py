"""Rows that convert to a data frame, and display as a table in Jupyter."""

from typing import Any

from orchestrator.errors import UsageError
from orchestrator.templating import render


def pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise UsageError("data frames need pandas. Install it: `pip install pandas`.") from None
    return pandas


class Tabular:
    def rows(self) -> tuple[str, list[dict[str, Any]]]:
        """With a title for them."""
        raise NotImplementedError

    def to_frame(self) -> Any:
        return pandas().DataFrame(self.rows()[1])

    def _repr_html_(self) -> str:
        title, rows = self.rows()
        return render("report/table.html.j2", title=title, rows=rows).decode()
