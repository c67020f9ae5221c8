"""The steps of `down`."""

from orchestrator.errors import UsageError
from orchestrator.fleet.api_server import require_no_run
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.teardown import Teardown, tear_down
from orchestrator.verbs.selection import Selection
from orchestrator.wording import some


def take_down(chosen: Selection, claim: Claim, purge: bool, forget: bool, force: bool) -> Teardown:
    if purge and chosen.only and any(chosen.only.values()):
        raise UsageError("--purge removes all of a device's files. Name devices in --only, not entities.")
    is_whole = not chosen.only and not chosen.cluster.left_out
    with chosen.fleet(claim=claim) as fleet:
        if not force:
            require_no_run(fleet)
        done, failures = tear_down(fleet, purge and not chosen.target.makes_devices)
    done.purged |= is_whole and chosen.target.dismantle(purge)
    for host, cause in () if forget else fleet.unreachable_retired.items():
        failures[f"{host.device} (once at {host.ssh})"] = f"{cause} If it is gone for good: `deploy down --forget`."
    if failures and not (is_whole and chosen.target.makes_devices):
        summary = f"entities may still be running on {some(failures)}. Run `deploy down` again"
        stopped = ((name, "its entities are stopped") for name in fleet.connections if name not in failures)
        raise DeviceErrors(summary, [*failures.items(), *stopped])
    if is_whole:
        chosen.forget()
    return done
