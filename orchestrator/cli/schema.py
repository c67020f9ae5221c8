from typing import Annotated, Literal

import typer

from orchestrator.cli.session import print_json


def schema(
    kind: Annotated[Literal["spec", "devices", "playbook"], typer.Option(help="The kind of file.")] = "spec",
) -> None:
    from orchestrator.spec.schema.cluster import DevicesFile, Spec
    from orchestrator.spec.schema.playbook import PlaybookSpec

    models: dict[str, type[DevicesFile | PlaybookSpec]] = {
        "spec": Spec,
        "devices": DevicesFile,
        "playbook": PlaybookSpec,
    }
    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema"} | models[kind].model_json_schema())
