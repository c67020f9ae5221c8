import sys
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Only, Spec, Without
from orchestrator.cli.printable import printable
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.cli.streams import has_reader
from orchestrator.cli.trailing_command import trailing_command

if TYPE_CHECKING:
    from orchestrator.fleet.inspect.execution import OutputLine


def exec_(
    context: typer.Context,
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    only: Only = None,
    without: Without = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Stop the command where it takes longer.")
    ] = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    with reporting(as_json, {"devices": []}), opened(spec, on, devices, accept_keys) as project:
        result = project.exec(
            trailing_command(context),
            only=only or (),
            without=without or (),
            timeout=timeout,
            on_line=None if as_json else _print_line,
        )
    with reporting():
        if as_json:
            print_json(result.to_json())
        if failure := result.failure():
            raise failure


def _print_line(line: "OutputLine") -> None:
    stream = sys.stdout if line.stream == "stdout" else sys.stderr
    if not has_reader(stream):
        return
    print(printable(f"{line.device}: {line.text}"), file=stream, flush=True)
    if not has_reader(stream):
        print("warning: nothing reads the output any more. The command goes on, and Ctrl-C stops it", file=sys.stderr)
