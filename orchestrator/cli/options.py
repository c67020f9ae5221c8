"""Arguments and options that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.completion import names, words

DEFAULT_SPEC = Path("deploy.yaml")

Spec = Annotated[Path, typer.Argument(metavar="[SPEC]", help="The spec.", readable=False)]
On = Annotated[
    str | None,
    typer.Option(
        metavar="local|docker|ssh",
        autocompletion=words("local", "docker", "ssh"),
        help="The devices. Default: as at the last `up`, else ssh if they have addresses.",
    ),
]
Devices = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Real addresses: a devices file or Ansible inventory.")
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", autocompletion=names(with_entities=True), help="Only this device or entity. May be repeated."
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option(
        metavar="DEVICE", autocompletion=names(with_entities=False), help="Go on without it. May be repeated."
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the spec, this once. May be repeated."),
]
Wait = Annotated[
    float, typer.Option(min=0, max=86_400, metavar="SECONDS", help="How long to wait for another command's lock.")
]
Timeout = Annotated[
    float,
    typer.Option(
        min=0, max=86_400, metavar="SECONDS", help="How long entities may take to be ready, apart from loading."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Go ahead even if it disturbs a run in progress.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
AcceptKeys = Annotated[
    bool,
    typer.Option("--accept-new-host-keys", help="Trust and record unknown host keys. A changed one is still refused."),
]
