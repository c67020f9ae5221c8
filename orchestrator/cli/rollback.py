from dataclasses import asdict

from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Force, Json, On, Spec, Timeout, Wait
from orchestrator.cli.session import opened, print_json, reporting


def rollback(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    force: Force = False,
    timeout: Timeout = 60,
    wait: Wait = 0,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.terminal import stdout
    from orchestrator.cli.views import show_changes

    with reporting(as_json, {"changes": []}), opened(spec, on, devices, accept_keys) as project:
        changes = project.rollback(force=force, timeout=timeout, wait=wait)
    if as_json:
        print_json({"ok": True, "changes": [asdict(change) for change in changes]})
    else:
        show_changes(stdout, changes)
        print("The previous release is ready. The spec is as it was, so `deploy plan` shows the difference.")
