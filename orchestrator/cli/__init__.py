"""The command line: one thin file for each verb. Verbs import what they need when they run, so help is quick."""

import atexit
import gc
import sys

import typer

from orchestrator.cli import (
    cancel,
    chaos,
    compile,
    data,
    doctor,
    down,
    exec_,
    fetch,
    graph,
    import_,
    init,
    logs,
    plan,
    report,
    rollback,
    run,
    runs,
    schema,
    ssh,
    status,
    up,
)
from orchestrator.cli.completion_script import require_own_script
from orchestrator.cli.streams import outlast_readers
from orchestrator.cli.trailing_command import WithTrailingCommand

app = typer.Typer(
    help="Turn one YAML file into a running distributed-ML cluster, run experiments on it, and take it away again.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for verb in (
    init.init,
    compile.compile,
    plan.plan,
    up.up,
    run.run,
    runs.runs,
    cancel.cancel,
    status.status,
    logs.logs,
    exec_.exec_,
    ssh.ssh,
    fetch.fetch,
    down.down,
    rollback.rollback,
    doctor.doctor,
    report.report,
    data.data,
    import_.import_,
    graph.graph,
    chaos.chaos,
    schema.schema,
):
    parser = WithTrailingCommand if verb in (exec_.exec_, ssh.ssh) else None
    app.command(verb.__name__.rstrip("_"), cls=parser)(verb)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(metadata.version("deploy-orchestrator"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass


def main() -> None:
    outlast_readers()
    gc.set_threshold(300_000)  # importing makes no garbage, and collections would take a tenth of a short command
    atexit.register(gc.freeze)
    if "--install-completion" in sys.argv[1:]:
        require_own_script()
    app(prog_name="deploy")
