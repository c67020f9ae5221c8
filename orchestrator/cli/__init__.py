"""The command line: one thin file for each verb. Only the verb that is asked for is loaded, for a quick start."""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterable

import typer

from orchestrator.cli.completion_script import require_own_script
from orchestrator.cli.quick_exit import quick_exit
from orchestrator.cli.streams import outlast_readers
from orchestrator.cli.trailing_command import WithTrailingCommand

VERBS = {
    "init": "Write a starter project that runs.",
    "compile": "Write the DC, flow and comm-map JSON and the generated models.",
    "plan": "Show what `up` would change, and why. Changes nothing.",
    "up": "Apply the plan, and return once every entity is ready.",
    "run": "Run the experiment with live progress, and save the results.",
    "sweep": "Run every combination of settings with several seeds, and tabulate the scores.",
    "runs": "List the runs: those saved here, those that only a device has, and the one in progress.",
    "cancel": "Stop the run in progress, and save what it has.",
    "status": "Ask the devices what is running.",
    "logs": "Show the entities' logs, merged by time.",
    "exec": "Run the command that follows `--` on all devices at once.",
    "ssh": "Open a shell on one device, or run the command that follows `--` there.",
    "fetch": "Copy a file or folder from all devices at once.",
    "down": "Collect the runs that nobody has, and stop exactly what `up` started.",
    "rollback": "Go back to what ran before the last change.",
    "doctor": "Check this machine and every device, and say how to mend each failure.",
    "report": "Write one HTML page about a run, or compare many in a page, a figure or a table.",
    "data": "Convert a data file, and describe it.",
    "import": "Write the spec for existing Nerlnet files.",
    "graph": "Draw the topology and each stream's route, or a model's layers.",
    "chaos": "Break a simulated cluster on purpose. Refuses real devices.",
    "schema": "Print a JSON Schema, for completion in an editor.",
}
_PYTHON_NAMES = {"exec": "exec_", "import": "import_"}


def main() -> None:
    outlast_readers()
    gc.set_threshold(300_000)  # importing makes no garbage, and collections would take a tenth of a short command
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Or NumPy's idle threads spin for a tenth of a second.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # Or it reads every installed package's metadata to find some.
    arguments = sys.argv[1:]
    if "--install-completion" in arguments:
        require_own_script()
    if arguments and arguments[0] in VERBS:
        app = app_with([arguments[0]])
    elif arguments in (["--help"], ["-h"]):
        app = _app_that_lists_verbs()
    else:
        app = app_with(VERBS)
    with quick_exit():
        app(prog_name="deploy")


def app_with(verbs: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Turn one YAML file into a running distributed-ML cluster, run experiments on it, and take it away again.",
        callback=_options,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for verb in verbs:
        parser = WithTrailingCommand if verb in ("exec", "ssh") else None
        app.command(verb, help=VERBS[verb], cls=parser)(_function_of(verb))
    return app


def _app_that_lists_verbs() -> typer.Typer:
    app = app_with([])
    for verb, summary in VERBS.items():
        app.command(verb, help=summary)(lambda: None)  # The list shows no verb's options, so none is loaded.
    return app


def _function_of(verb: str) -> Callable[..., None]:
    name = _PYTHON_NAMES.get(verb, verb)
    function: Callable[..., None] = getattr(importlib.import_module(f"orchestrator.cli.{name}"), name)
    return function


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(metadata.version("deploy-orchestrator"))
        raise typer.Exit


def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass
