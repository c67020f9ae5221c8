"""A study's table in the terminal."""

import shlex

from rich.console import Console

from orchestrator.cli.printable import printable
from orchestrator.cli.tables import Cell, print_table
from orchestrator.results.study.cells import shown_table
from orchestrator.results.study.study import Study
from orchestrator.results.study.sweep_result import TABLE_FILE, SweepResult


def show_study(console: Console, study: Study) -> None:
    table = shown_table(study)
    rows: list[list[Cell]] = [
        [(_on_one_line(cell.text), "yellow" if cell.is_lacking else "") for cell in cells] for cells in table.rows
    ]
    header = [_on_one_line(title) for title in (*table.keys, *table.titles)]
    print_table(console, rows, header, right=range(len(table.keys), len(header)))
    console.print()
    console.print(printable(table.caption))
    for note in study.notes():
        console.print(note, style="yellow")


def show_sweep(console: Console, result: SweepResult) -> None:
    console.print()
    show_study(console, result.study)
    command = f"deploy report {shlex.quote(str(result.folder))}"
    console.print(printable(f"All the scores are in {result.folder / TABLE_FILE}, and `{command}` draws the curves."))


def _on_one_line(text: str) -> str:
    return printable(" ".join(text.split()))
