"""Arguments and options that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_SPEC = Path("deploy.yaml")

Spec = Annotated[Path, typer.Argument(metavar="[SPEC]", help="The spec.", readable=False)]
On = Annotated[
    str | None,
    typer.Option(
        metavar="local|docker|ssh", help="The devices. Default: as at the last `up`, else ssh if they have addresses."
    ),
]
Devices = Annotated[Path | None, typer.Option(metavar="FILE", help="Real addresses to lay over the spec's devices.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
AcceptKeys = Annotated[
    bool,
    typer.Option("--accept-new-host-keys", help="Trust and record unknown host keys. A changed one is still refused."),
]
