from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, Json
from orchestrator.cli.session import print_json, reporting


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="DC CONN [EXP]", help="Nerlnet's files.", readable=False)],
    out: Annotated[Path, typer.Option(metavar="SPEC", help="The spec to write.")] = DEFAULT_SPEC,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="The CSV, if it is not where EXP says.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier import, unless it was edited.")] = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.printable import printable
    from orchestrator.cli.terminal import stderr
    from orchestrator.importer.translate import import_spec

    with reporting(as_json):
        notes = import_spec(files, out, data, force)
    for note in notes:
        stderr.print(f"note: {printable(note)}")
    if as_json:
        print_json({"ok": True, "spec": str(out), "notes": notes})
    else:
        print(f"Wrote {out}. Try it: deploy up {'' if out == DEFAULT_SPEC else f'{out} '}--on local --run")
