from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Force, Json, On, Only, Spec, Wait, Without
from orchestrator.cli.session import opened, print_json, reporting
from orchestrator.wording import count, some


def down(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    purge: Annotated[bool, typer.Option("--purge", help="Also remove the cluster's files from the devices.")] = False,
    forget: Annotated[
        bool,
        typer.Option(
            "--forget",
            help="Give up on unreachable hosts that left the spec or hold only files, and uncollectable runs.",
        ),
    ] = False,
    only: Only = None,
    without: Without = None,
    force: Force = False,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    with reporting(as_json), opened(spec, on, devices, accept_keys) as project:
        done = project.down(purge=purge, forget=forget, only=only or (), without=without or (), force=force, wait=wait)
    stopped = done.stopped
    if as_json:
        files = {"purged": done.purged, "files_remain": done.files_remain}
        print_json({"ok": True, "stopped": stopped, **files, "collected": [*map(str, done.collected)]})
        return
    for folder in done.collected:
        print(f"Collected the run {folder.name} into {folder}.")
    entities = count(sum(map(len, stopped.values())), "entity", "entities")
    outcome = f"Stopped {entities} on {count(len(stopped), 'device')}." if stopped else "Nothing was running."
    if done.files_remain:
        removed = " Removed some of the cluster's files." if done.purged else ""
        outcome += f"{removed} Files remain on {some(done.files_remain)}."
    elif done.purged:
        outcome += " Removed the cluster's files."
    elif purge:
        outcome += " There were no files to remove."
    print(outcome)
