from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import Json
from orchestrator.cli.session import print_json, reporting


def data(
    path: Annotated[Path, typer.Argument(help="A data file, or a folder of pictures or batches.", readable=False)],
    label: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A label column. May be repeated.")] = None,
    label_columns: Annotated[int | None, typer.Option(min=0, metavar="N", help="Labels in the last N columns.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="A second file with the labels.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave out. May be repeated.")] = None,
    array: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Of an .npz: features, then labels.")] = None,
    image: Annotated[str | None, typer.Option(metavar="ROWSxCOLUMNS", help="Resize the pictures.")] = None,
    as_json: Json = False,
) -> None:
    from orchestrator.api.describe import describe_data
    from orchestrator.cli.result_views import show_data
    from orchestrator.cli.terminal import stdout

    with reporting(as_json):
        found = describe_data(
            path, label=label, label_columns=label_columns, labels=labels, ignore=ignore, arrays=array, image=image
        )
    if as_json:
        print_json({"ok": True, **found})
    else:
        show_data(stdout, found)
