from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import Json
from orchestrator.cli.session import print_json, reporting


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[RUN]...", help="Runs' folders or names, or a spec. Default: the latest run.", readable=False
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: report.html in the run's folder.")] = None,
    as_json: Json = False,
) -> None:
    from orchestrator.results.report.page import write_report

    with reporting(as_json):
        path = write_report(runs or (), out)
    if as_json:
        print_json({"ok": True, "file": str(path)})
    else:
        print(f"Wrote {path}")
