from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Set, Spec, Wait, Without
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.errors import DeployError, Interrupted

if TYPE_CHECKING:
    from orchestrator.results.record import RunResult

BLANK_RESULT: dict[str, Any] = {"phases": [], "routers": {}, "groups": {}}


def run(
    spec: Spec = DEFAULT_SPEC,
    settings: Set = None,
    on: On = None,
    devices: Devices = None,
    attach: Annotated[bool, typer.Option("--attach", help="Follow the latest run instead of starting one.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the latest run's last checkpoints.")] = False,
    earlier: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Resume this run instead.")] = None,
    without: Without = None,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    """Run the experiment with live progress, and save the results."""
    with reporting(as_json, BLANK_RESULT), opened(spec, on, devices, accept_keys) as project:
        result = project.run(set=settings, attach=attach, resume=earlier or resume, without=without or None, wait=wait)
    report_run(result, as_json)


def report_run(result: "RunResult", as_json: bool) -> None:
    from orchestrator.cli.result_views import show_result
    from orchestrator.cli.terminal import stdout

    with reporting():
        if as_json:
            print_json(result.to_json())
        else:
            show_result(stdout, result)
        if result.record["interrupted"]:
            raise Interrupted(result.record["error"])
        if not result.ok:
            raise DeployError(result.record["error"], "run_failed")
