import os
import signal
import sys
from typing import Annotated

import typer

from orchestrator.cli.completion import names
from orchestrator.cli.options import DEFAULT_SPEC, Devices, On, Spec
from orchestrator.cli.session import opened, reporting
from orchestrator.cli.trailing_command import trailing_command


def ssh(
    context: typer.Context,
    device: Annotated[
        str, typer.Argument(autocompletion=names(with_entities=True), help="The device, or an entity on it.")
    ],
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
) -> None:
    """Open a shell on one device, or run the command that follows `--` there."""
    with reporting():
        with opened(spec, on, devices) as project:
            has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
            command = project.ssh_command(device, trailing_command(context), terminal=has_terminal)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the shell would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
