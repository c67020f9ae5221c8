import sys
from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.completion import names
from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.cli.streams import has_reader
from orchestrator.errors import UsageError


def logs(
    spec: Spec = DEFAULT_SPEC,
    only: Annotated[
        list[str] | None,
        typer.Option(
            "--only",
            "-e",
            metavar="NAME",
            autocompletion=names(with_entities=True),
            help="Only this device or entity. May be repeated.",
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new lines until Ctrl-C.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, metavar="N", help="Lines to show of each log.")] = 50,
    on: On = None,
    devices: Devices = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.printable import printable

    with reporting(as_json), opened(spec, on, devices, accept_keys) as project:
        if as_json and follow:
            raise UsageError("--json prints one object, so it cannot follow. Drop one of the two.")
        found = project.logs(only or (), lines=lines, follow=follow)
        if as_json:
            print_json({"ok": True, "lines": [asdict(line) for line in found]})
            return
        try:
            for line in found:
                print(printable(f"{line.time} {f'{line.device}/{line.entity}':<16} {line.text}"), flush=follow)
                if follow and not has_reader(sys.stdout):
                    break
        except KeyboardInterrupt:
            if not follow:
                raise
