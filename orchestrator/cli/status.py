import contextlib
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Only, Spec
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.errors import UsageError


def status(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="A live view with CPU and memory, until Ctrl-C.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless every entity is ready.")] = False,
    only: Only = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.terminal import stdout
    from orchestrator.cli.views import show_live, show_status

    with reporting(as_json, {"entities": []}), opened(spec, on, devices, accept_keys) as project:
        if watch and as_json:
            raise UsageError("--json prints one object, so it cannot watch. Drop one of the two.")
        if watch and check:
            raise UsageError("--check looks once, so it cannot watch. Drop one of the two.")
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                show_live(stdout, project.watch(only=only or ()))
            return
        result = project.status(only=only or ())
    with reporting():
        if as_json:
            print_json(result.to_json(check))
        else:
            show_status(stdout, result)
        if failure := result.failure(check):
            raise failure
