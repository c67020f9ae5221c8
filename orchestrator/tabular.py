"""Rows that convert to a data frame, and display as a table in Jupyter."""

from typing import Any


class Tabular:
    def rows(self) -> tuple[str, list[dict[str, Any]]]:
        """With a title for them."""
        raise NotImplementedError

    def to_frame(self) -> Any:
        from orchestrator.results.frames import pandas

        return pandas().DataFrame(self.rows()[1])

    def _repr_html_(self) -> str:
        from orchestrator.report.page import notebook_table

        return notebook_table(*self.rows())
