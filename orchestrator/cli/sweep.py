from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec, Wait, Without
from orchestrator.cli.session import opened, print_json, reporting


def sweep(
    spec: Spec = DEFAULT_SPEC,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=A,B", help="The values to try for a dotted key. May be repeated."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Run each combination with N seeds, from the spec's on.")
    ] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Run only N combinations, drawn at random.")] = None,
    sample_seed: Annotated[int | None, typer.Option(metavar="SEED", help="The seed of that draw. Default: 0.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For the tables. Default: one in sweeps/, named by the grid.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run the trials again that are already complete.")] = False,
    on: On = None,
    devices: Devices = None,
    without: Without = None,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.study_views import show_sweep
    from orchestrator.cli.terminal import stdout

    with reporting(as_json, {"runs": [], "table": []}), opened(spec, on, devices, accept_keys) as project:
        result = project.sweep(
            settings,
            seeds=seeds,
            sample=sample,
            sample_seed=sample_seed,
            out=out,
            fresh=fresh,
            without=without or None,
            wait=wait,
        )
    with reporting():
        if as_json:
            print_json(result.to_json())
        else:
            show_sweep(stdout, result)
        if result.failure:
            raise result.failure
