"""The steps of `down`."""

from orchestrator.api.containers import FOLLOWER_SECONDS, container_names, empty_containers
from orchestrator.api.selection import Selection
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import Cause, UsageError
from orchestrator.events import Events
from orchestrator.fleet.api_server import require_no_run
from orchestrator.fleet.apply.teardown import Teardown, device_names, remove_files, stop_entities
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.runs.collector import Collector, Inventory, run_stores, take_inventory
from orchestrator.runs.run_store import RunStore
from orchestrator.wording import some


def take_down(chosen: Selection, claim: Claim, events: Events, *, purge: bool, forget: bool, force: bool) -> Teardown:
    if purge and chosen.only and any(chosen.only.values()):
        raise UsageError("--purge removes all of a device's files. Name devices in --only, not entities.")
    is_whole = not chosen.only and not chosen.cluster.left_out
    dismantles = is_whole and chosen.target.makes_devices
    purges = purge and not chosen.target.makes_devices
    unpurged: dict[str, Cause] = {}
    fleet = chosen.fleet(claim=claim)
    fleet.needs_locks = False  # entities have to stop even where the disk has turned read-only
    with fleet:
        if not force:
            require_no_run(fleet)
        places = device_names(fleet)
        collector = Collector(fleet, chosen.runs, events)
        inventory, unread = take_inventory(run_stores(fleet))
        uncollected = collector.collect_job(stops=True) | collector.collect_job_left_behind()
        left = _collect_before_stopping(fleet, collector, inventory)
        stopped, lost = stop_entities(fleet, places)
        reached = {connection: names for connection, names in places.items() if connection not in lost}
        uncollected |= _collect_after_stopping(collector, [x for x in (*left, *unread) if x.connection in reached])
        if dismantles:
            others = [name for name in container_names(fleet) if fleet.connections.get(name) not in reached]
            uncollected |= empty_containers(fleet, others, collector)
        if purges or dismantles:
            attempt(inventory, lambda store: store.await_followers(FOLLOWER_SECONDS))
        done = Teardown(stopped, collected=collector.collected)
        if purges:
            # Another host may share the files by which a later `down` finds what has not stopped.
            unstopped = {device for connection in lost for device in places[connection]} | {*fleet.unreachable}
            done.purged, unpurged = remove_files(reached, spared=unstopped if forget else {*unstopped, *uncollected})
    if uncollected and not forget:
        summary = (
            f"the files on {some(uncollected)} are kept, since they may be the only copy of a run. Mend the cause and "
            "run `deploy down` again, or give that up with --forget"
        )
        raise DeviceErrors(summary, [*uncollected.items(), *_failures(fleet, lost, forget).items()], "not_collected")
    done.purged |= is_whole and chosen.target.dismantle(purge)
    if (failures := _failures(fleet, lost, forget)) and not dismantles:
        summary = f"entities may still be running on {some(failures)}. Run `deploy down` again"
        well = ((name, Remark("its entities are stopped")) for name in fleet.connections if name not in failures)
        raise DeviceErrors(summary, [*failures.items(), *well], "not_stopped")
    if unpurged:
        summary = f"all entities are stopped, but the files on {some(unpurged)} were not removed"
        causes = [(device, fleet.unlocked.get(device, cause)) for device, cause in unpurged.items()]
        raise DeviceErrors(summary, causes, "device_failed")
    still_on_record = {device: cause for device, cause in fleet.unlocked.items() if device in stopped}
    for device, cause in still_on_record.items():
        events.warning(f"{device}: its entities are stopped, but stay on record until the next `down`, since {cause}")
    if is_whole and not still_on_record:
        chosen.forget()
    return done


def _collect_before_stopping(fleet: Fleet, collector: Collector, inventory: Inventory) -> list[RunStore]:
    """Returns the stores to try again afterwards. A run that is asked to stop ends with a whole record."""
    left: list[RunStore] = []
    for store, runs in inventory.items():
        seen = fleet.observations.get(store.device)
        if seen and API_SERVER in seen.entities and seen.entities[API_SERVER]["state"] == "unresponsive":
            left.append(store)
        else:
            left += collector.collect({store: runs}, stops_runs=fleet.includes(store.device, API_SERVER))
    return left


def _collect_after_stopping(collector: Collector, stores: list[RunStore]) -> dict[str, str]:
    """All that a stopped API server stored can be read. Returns why a device still has the only copy of a run."""
    inventory, unread = take_inventory(stores)
    return {store.device: cause for store, cause in (unread | collector.collect(inventory)).items()}


def _failures(fleet: Fleet, lost: dict[Connection, Cause], forget: bool) -> dict[str, str]:
    """The devices on which entities may still run."""
    failures: dict[str, str] = {**fleet.unreachable, **{each.device: cause for each, cause in lost.items()}}
    if not forget:
        for host, cause in fleet.unreachable_retired.items():
            failures[f"{host.device} (once at {host.where})"] = (
                f"{cause} If it is gone for good: `deploy down --forget`."
            )
    return failures
