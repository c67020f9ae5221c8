from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Only, Set, Spec, Without
from orchestrator.cli.session import opened, print_json, reporting

CHANGES_FOUND = 3


def plan(
    spec: Spec = DEFAULT_SPEC,
    settings: Set = None,
    on: On = None,
    devices: Devices = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if anything would change.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the plan, for `up --plan`.")] = None,
    only: Only = None,
    without: Without = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.terminal import stdout
    from orchestrator.cli.views import show_changes, show_compiled, summarise_changes
    from orchestrator.fleet.parallel import DeviceErrors

    with reporting(as_json, {"changes": []}), opened(spec, on, devices, accept_keys) as project:
        result = project.plan(set=settings, only=only or (), without=without or (), out=out)
    with reporting():
        if as_json:
            print_json(result.to_json())
        else:
            show_compiled(stdout, result)
            show_changes(stdout, result.changes)
        if result.unreachable or result.obstacles:
            raise DeviceErrors(
                "`deploy up` would be refused", [*result.unreachable.items(), *result.obstacles], "refused"
            )
        if not as_json:
            print(summarise_changes(result) + (f" Saved: `deploy up --plan {out}` applies it." if out else ""))
    if check and result.changes:
        raise typer.Exit(CHANGES_FOUND)
