from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, Devices, Json, On, Set, Spec
from orchestrator.cli.session import opened, print_json, reporting


def compile(
    spec: Spec = DEFAULT_SPEC,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("build"),
    settings: Set = None,
    on: On = None,
    devices: Devices = None,
    as_json: Json = False,
) -> None:
    with reporting(as_json), opened(spec, on, devices) as project:
        files = [str(path) for path in project.compile(out, set=settings)]
    if as_json:
        print_json({"ok": True, "files": files})
    else:
        print("\n".join(files))
