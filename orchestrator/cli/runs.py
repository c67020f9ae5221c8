from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec
from orchestrator.cli.session import opened, print_json, reporting


def runs(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    from orchestrator.cli.result_views import show_runs
    from orchestrator.cli.terminal import stdout
    from orchestrator.fleet.parallel import DeviceErrors

    with reporting(as_json, {"runs": []}), opened(spec, on, devices, accept_keys) as project:
        found = project.list_runs()
    with reporting():
        if as_json:
            print_json(found.to_json())
        else:
            show_runs(stdout, found.runs)
        if found.unreachable:
            raise DeviceErrors("not every device can say which runs it has", found.unreachable.items(), "unreachable")
