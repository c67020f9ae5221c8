from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import (
    DEFAULT_SPEC,
    AcceptKeys,
    Devices,
    Force,
    Json,
    On,
    Only,
    Set,
    Spec,
    Timeout,
    Wait,
    Without,
)
from orchestrator.cli.run import BLANK_RESULT, report_run
from orchestrator.cli.session import opened, print_json, reporting


def up(
    spec: Spec = DEFAULT_SPEC,
    settings: Set = None,
    on: On = None,
    devices: Devices = None,
    then_run: Annotated[bool, typer.Option("--run", help="Go on to run the experiment.")] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace a running cluster of this name that has other keys.")
    ] = False,
    saved: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="Apply exactly what `plan --out` saved, or nothing.")
    ] = None,
    only: Only = None,
    without: Without = None,
    leave: Annotated[bool, typer.Option("--no-rollback", help="Leave a release that fails, to look at it.")] = False,
    force: Force = False,
    timeout: Timeout = 60,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.api.saved_plans import load_plan
    from orchestrator.cli.terminal import stderr, stdout
    from orchestrator.spec.settings import read_settings
    from orchestrator.wording import count

    with reporting(as_json, BLANK_RESULT if then_run else None), opened(spec, on, devices, accept_keys) as project:
        plan = project.up(
            set=settings,
            only=only or (),
            without=without or (),
            plan=saved,
            take_over=take_over,
            force=force,
            rollback=not leave,
            timeout=timeout,
            wait=wait,
            to_run=then_run,
        )
        entities = count(sum(len(device.links) for device in plan.devices.values()), "entity", "entities")
        ready = "the job is installed" if any(device.release.job for device in plan.devices.values()) else entities
        outcome = f"Ready: {ready} on {count(len(plan.devices), 'device')}."
        console = stderr if as_json or then_run else stdout
        console.print(outcome if plan.changes else f"No changes. {outcome}")
        if saved and then_run:  # the run is that of the plan's settings
            settings = [f"{each.key}={each.yaml}" for each in load_plan(saved).settings_with(read_settings(settings))]
        result = project.run(set=settings, wait=wait) if then_run else None
    if result:
        report_run(result, as_json)
    elif as_json:
        print_json(plan.to_json())
