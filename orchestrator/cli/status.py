from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec
from orchestrator.cli.session import opened, print_json, reporting


def status(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    """Ask the devices what is running."""
    from orchestrator.cli.terminal import stdout
    from orchestrator.cli.views import show_status
    from orchestrator.fleet.parallel import DeviceErrors

    with reporting(as_json, {"entities": []}), opened(spec, on, devices, accept_keys) as project:
        result = project.status()
    with reporting():
        if as_json:
            print_json(result.to_json())
        else:
            show_status(stdout, result)
        if result.unreachable:
            raise DeviceErrors("not every device can be reached", result.unreachable.items())
