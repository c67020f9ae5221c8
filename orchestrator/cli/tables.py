"""Tables in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

Cell = str | tuple[str, str]  # text, or text and its style


def print_table(
    console: Console, rows: Sequence[Sequence[Cell]], header: Sequence[str] = (), right: Sequence[int] = ()
) -> None:
    console.print(columns(rows, header, right))


def columns(rows: Sequence[Sequence[Cell]], header: Sequence[str], right: Sequence[int] = ()) -> Text:
    """Plain columns that never cut or fold a cell, so that output can be searched and copied."""
    styled = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    styled = [[(title, "bold") for title in header], *styled] if header else styled
    widths = [max(len(text) for text, _ in column) for column in zip(*styled, strict=True)]
    lines = []
    for row in styled:
        cells = (
            (text.rjust(width) if column in right else text.ljust(width), style)
            for column, ((text, style), width) in enumerate(zip(row, widths, strict=True))
        )
        lines.append(Text("  ").join(Text(*cell) for cell in cells))
        lines[-1].rstrip()
    return Text("\n").join(lines)
