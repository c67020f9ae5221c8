from orchestrator.cli.options import DEFAULT_SPEC, AcceptKeys, Devices, Json, On, Spec
from orchestrator.cli.session import opened, print_json, reporting


def cancel(
    spec: Spec = DEFAULT_SPEC,
    on: On = None,
    devices: Devices = None,
    accept_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    with reporting(as_json, {"run": None, "folder": None}), opened(spec, on, devices, accept_keys) as project:
        result = project.cancel()
    if as_json:
        print_json({"ok": True, "run": result and result.typed.run, "folder": result and str(result.folder)})
    elif result is None:
        print("No run is in progress.")
    elif result.ok:
        print(f"The run {result.typed.run} was complete before it could be stopped. Results are in {result.folder}.")
    else:
        print(f"Stopped the run {result.typed.run}. Partial results are in {result.folder}.")
