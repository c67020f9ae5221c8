import time
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, Devices, Json, On, Spec
from orchestrator.cli.session import opened, print_json, reporting


def chaos(
    action: Annotated[str, typer.Argument(help="kill or freeze an entity, stop or cut a device, or restore either.")],
    name: Annotated[str, typer.Argument(help="The entity or device.")],
    spec: Spec = DEFAULT_SPEC,
    seconds: Annotated[
        float | None, typer.Option("--for", min=0, max=86_400, metavar="SECONDS", help="Restore it after this long.")
    ] = None,
    on: On = None,
    devices: Devices = None,
    as_json: Json = False,
) -> None:
    done = []
    with reporting(as_json), opened(spec, on, devices) as project:

        def stage(step: str) -> None:
            done.append(project.chaos(step, name))
            if not as_json:
                print(done[-1], flush=True)

        stage(action.lower())
        if seconds is not None:
            try:
                time.sleep(seconds)
            finally:
                stage("restore")
    if as_json:
        print_json({"ok": True, "done": done})
