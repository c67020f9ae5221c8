from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Only, Spec, Without
from orchestrator.cli.session import opened, print_json, reporting, require_spec
from orchestrator.wording import count, size


def fetch(
    path: Annotated[str, typer.Argument(help="A file or folder on the devices. A relative one starts at the home.")],
    spec: Spec = DEFAULT_SPEC,
    out: Annotated[Path, typer.Option(metavar="DIR", help="It gets a folder for each device.")] = Path("fetched"),
    force: Annotated[bool, typer.Option("--force", help="Replace the files here that differ.")] = False,
    on: On = None,
    devices: Devices = None,
    only: Only = None,
    without: Without = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    with reporting(as_json, {"devices": []}):
        require_spec(spec, f"To put the files there, write --out {spec}.")
        with opened(spec, on, devices, accept_keys) as project:
            result = project.fetch(path, out, only=only or (), without=without or (), force=force)
    with reporting():
        if as_json:
            print_json(result.to_json())
        else:
            for device, files in result.files.items():
                if files or device not in result.errors:
                    total = size(sum(file.stat().st_size for file in files))
                    print(f"{device}: {count(len(files), 'file')}, {total}, in {out / device}")
        if failure := result.failure():
            raise failure
