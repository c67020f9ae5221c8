import os
import shlex
import signal
import sys
from typing import Annotated

import typer

from orchestrator.cli.completion import names
from orchestrator.cli.options import DEFAULT_SPEC, Devices, On, Spec
from orchestrator.cli.session import opened, reporting, require_spec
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
    with reporting():
        require_spec(spec, f"A command goes after `--`, as in `deploy ssh {device} -- {shlex.quote(str(spec))}`.")
        words = trailing_command(context)
        if len(words) == 1 and shlex.quote(words[0]) != words[0]:  # a line for a shell, as OpenSSH takes it
            words = ["sh", "-c", words[0]]
        with opened(spec, on, devices) as project:
            has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
            command = project.ssh_command(device, words, terminal=has_terminal)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the shell would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
