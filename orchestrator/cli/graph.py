from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli.options import DEFAULT_SPEC, Devices, On, Spec
from orchestrator.cli.session import opened, reporting

_BY_SUFFIX = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".txt": "text"}


def graph(
    spec: Spec = DEFAULT_SPEC,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Draw this model instead of the cluster.")] = None,
    form: Annotated[
        Literal["text", "mermaid", "svg"] | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the ending of --out, else text."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it here instead of printing it.")] = None,
    on: On = None,
    devices: Devices = None,
) -> None:
    from orchestrator.errors import UsageError
    from orchestrator.stamps import HASH_COMMENT, MARKUP_COMMENT, MERMAID_COMMENT, write_stamped

    with reporting(), opened(spec, on, devices) as project:
        if out and not form and out.suffix.lower() not in _BY_SUFFIX:
            raise UsageError(f"{out} does not say which format. End it in .svg, .mmd or .txt, or pass --format.")
        chosen = form or (_BY_SUFFIX[out.suffix.lower()] if out else "text")
        picture = project.graph(model=model, format=chosen)
        if out:
            comments = {"text": HASH_COMMENT, "mermaid": MERMAID_COMMENT, "svg": MARKUP_COMMENT}
            write_stamped(out, picture.encode(), "`deploy graph`", comments[chosen])
        print(f"Wrote {out}" if out else picture.rstrip("\n"))
