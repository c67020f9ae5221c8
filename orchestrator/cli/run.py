from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Set, Spec, Wait, Without
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.errors import DeployError, Interrupted, UsageError

if TYPE_CHECKING:
    from orchestrator.results.record import RunResult

BLANK_RESULT: dict[str, object] = {"phases": [], "routers": {}, "groups": {}}


def run(
    spec: Spec = DEFAULT_SPEC,
    settings: Set = None,
    on: On = None,
    devices: Devices = None,
    attach: Annotated[bool, typer.Option("--attach", help="Follow the latest run instead of starting one.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the run has started.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the latest run's last checkpoints.")] = False,
    earlier: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Resume this run instead.")] = None,
    without: Without = None,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    with reporting(as_json, BLANK_RESULT), opened(spec, on, devices, accept_keys) as project:
        if attach and detach:
            raise UsageError("--attach does not go with --detach. Drop one of the two.")
        if detach:
            handle = project.start(set=settings, resume=earlier or resume, without=without or None, wait=wait)
        else:
            result = project.run(
                set=settings, attach=attach, resume=earlier or resume, without=without or None, wait=wait
            )
    if not detach:
        report_run(result, as_json)
    elif as_json:
        print_json({"ok": True, "run": handle.name, "folder": str(handle.folder)})
    else:
        print(f"Started the run {handle.name}. `deploy run --attach` follows it, and `deploy cancel` stops it.")


def report_run(result: "RunResult", as_json: bool) -> None:
    from orchestrator.cli.result_views import show_result
    from orchestrator.cli.terminal import stdout

    failure = _failure(result)
    with reporting():
        if as_json:
            print_json({**result.to_json(), "code": failure.code} if failure else result.to_json())
        else:
            show_result(stdout, result)
        if failure:
            raise failure


def _failure(result: "RunResult") -> DeployError | None:
    if not result.error:
        return None
    return Interrupted(result.error) if result.was_interrupted_here else DeployError(result.error, "run_failed")
