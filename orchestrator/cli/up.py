from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec
from orchestrator.cli.run import BLANK_RESULT, report_run
from orchestrator.cli.session import opened, print_json, reporting


def up(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    then_run: Annotated[bool, typer.Option("--run", help="Go on to run the experiment.")] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace a running cluster of this name that has other keys.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Go ahead even if it disturbs a run in progress.")] = False,
    timeout: Annotated[
        float, typer.Option(min=0, max=86_400, metavar="SECONDS", help="How long entities may take to be ready.")
    ] = 60,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    """Apply the plan, and return once every entity is ready."""
    from orchestrator.cli.terminal import stderr, stdout
    from orchestrator.wording import count

    with reporting(as_json, BLANK_RESULT if then_run else None), opened(spec, on, devices, accept_keys) as project:
        plan = project.up(take_over=take_over, force=force, timeout=timeout, to_run=then_run)
        entities = count(sum(len(device.release.units) for device in plan.devices.values()), "entity", "entities")
        ready = "the job is installed" if any(device.release.job for device in plan.devices.values()) else entities
        outcome = f"{'' if plan.changes else 'No changes. '}Ready: {ready} on {count(len(plan.devices), 'device')}."
        (stderr if as_json or then_run else stdout).print(outcome)
        result = project.run() if then_run else None
    if result:
        report_run(result, as_json)
    elif as_json:
        print_json(plan.to_json())
