import typer

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Only, Spec
from orchestrator.cli.session import opened, print_json, reporting


def doctor(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    only: Only = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.diagnosis_view import show_diagnosis
    from orchestrator.cli.terminal import stdout

    with reporting(as_json, {"checks": []}), opened(spec, on, devices, accept_keys) as project:
        found = project.doctor(only=only or ())
    if as_json:
        _, checks = found.rows()
        print_json({"ok": found.ok, "checks": checks})
    else:
        show_diagnosis(stdout, found)
    if not found.ok:
        raise typer.Exit(1)
