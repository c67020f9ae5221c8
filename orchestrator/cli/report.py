from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.completion import words
from orchestrator.cli.options import Json
from orchestrator.cli.session import print_json, reporting


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="The folders or names of runs or sweeps, or a spec. Default: the latest run.",
            readable=False,
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A page (.html), a figure (.pdf, .svg, .png) or the table (.csv). Default: report.html in the folder.",
        ),
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="The validation score to draw, such as accuracy or loss.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="round|iteration|time|bytes",
            autocompletion=words("round", "iteration", "time", "bytes"),
            help="What to draw it against.",
        ),
    ] = None,
    target: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Say how many rounds it took to reach this, such as 0.85.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Only the runs with these settings. May be repeated.")
    ] = None,
    phase: Annotated[
        str | None, typer.Option(metavar="NAME", help="The phase to draw. Default: the last that validates.")
    ] = None,
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="The group or lone worker to draw, where there are several.")
    ] = None,
    as_json: Json = False,
) -> None:
    from orchestrator.results.report.page import make_report

    with reporting(as_json):
        made = make_report(
            runs or (),
            out,
            {"score": score, "by": by, "target": target, "where": where or None, "phase": phase, "team": team},
        )
    if as_json:
        table = {"table": made.study.table_json()} if made.study else {}
        points = {"points": str(made.points_file)} if made.points_file else {}
        print_json({"ok": True, "file": str(made.file), **points, **table})
        return
    if made.study:
        from orchestrator.cli.study_views import show_study
        from orchestrator.cli.terminal import stdout

        show_study(stdout, made.study)
    print(f"Wrote {made.file}" + (f", and its numbers to {made.points_file}" if made.points_file else ""))
