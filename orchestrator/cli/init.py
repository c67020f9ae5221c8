from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC
from orchestrator.cli.session import reporting


def init(
    place: Annotated[
        Path, typer.Argument(metavar="[SPEC]", help="The spec to write, or a folder for it.")
    ] = DEFAULT_SPEC,
) -> None:
    from orchestrator.api.starter import write_starter

    spec = place if place.suffix in (".yaml", ".yml") else place / DEFAULT_SPEC
    with reporting():
        written = write_starter(spec)
    command = "deploy up --run" if spec == DEFAULT_SPEC else f"deploy up {spec} --run"
    print(f"Wrote {' and '.join(map(str, written))}. Try it: {command}")
