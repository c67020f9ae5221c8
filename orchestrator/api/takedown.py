"""The steps of `down`."""

from collections.abc import Container
from dataclasses import replace

from orchestrator.api.containers import FOLLOWER_SECONDS, container_names, empty_containers
from orchestrator.api.leftovers import Leftovers, label
from orchestrator.api.selection import Selection
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import Cause, UsageError
from orchestrator.events import Events
from orchestrator.fleet.api_server import require_no_run
from orchestrator.fleet.apply.teardown import DeviceNames, Teardown, device_names, remove_files, stop_entities
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.fleet.strays import is_running
from orchestrator.fleet.targets.target import DeviceHost
from orchestrator.runs.collector import Collector, Inventory, run_stores, take_inventory
from orchestrator.runs.run_store import RunStore
from orchestrator.wording import some


def take_down(chosen: Selection, claim: Claim, events: Events, *, purge: bool, forget: bool, force: bool) -> Teardown:
    if purge and chosen.only and any(chosen.only.values()):
        raise UsageError("--purge removes all of a device's files. Name devices in --only, not entities.")
    is_whole = not chosen.only and not chosen.cluster.left_out
    dismantles = is_whole and chosen.target.makes_devices
    purges = purge and not chosen.target.makes_devices
    unpurged: dict[Connection, Cause] = {}
    cleared: list[DeviceHost] = []
    leftovers = Leftovers(chosen, events)
    idle = leftovers.idle() if purge or forget else []
    fleet = chosen.fleet(claim=claim, leftovers=idle)
    fleet.needs_locks = False  # entities have to stop even where the disk has turned read-only
    with fleet:
        out_of_reach = _set_aside(fleet, idle)
        if not force:
            require_no_run(fleet)
        places = device_names(fleet)
        collector = Collector(fleet, chosen.runs, events)
        inventory, unread = take_inventory(run_stores(fleet))
        uncollected = collector.collect_job(stops=True) | collector.collect_job_left_behind()
        left = _collect_before_stopping(fleet, collector, inventory)
        stopped, lost = stop_entities(fleet, _places_to_stop(fleet, places, idle))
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
            spared = unstopped if forget else {*unstopped, *uncollected}
            done.purged, unpurged = remove_files(reached, spared)
            emptied = {each for each, names in reached.items() if each not in unpurged and spared.isdisjoint(names)}
            cleared = [host for host, connection in _logins(fleet).items() if connection in emptied]
            _note_cleared(chosen, leftovers, cleared)
    failures = _failures(fleet, lost, forget, out_of_reach)
    # An old place whose files cannot be removed must not keep the cluster on record as up.
    out_of_reach |= {host: unpurged.pop(each) for host, each in fleet.former.items() if each in unpurged}
    if uncollected and not forget:
        summary = (
            f"the files on {some(uncollected)} are kept, since they may be the only copy of a run. Mend the cause and "
            "run `deploy down` again, or give that up with --forget"
        )
        raise DeviceErrors(summary, [*uncollected.items(), *failures.items()], "not_collected")
    done.purged |= is_whole and chosen.target.dismantle(purge)
    if failures and not dismantles:
        summary = f"entities may still be running on {some(failures)}. Run `deploy down` again"
        well = ((name, Remark("its entities are stopped")) for name in fleet.connections if name not in failures)
        raise DeviceErrors(summary, [*failures.items(), *well], "not_stopped")
    if unpurged:
        causes = [(each.device, fleet.unlocked.get(each.device, cause)) for each, cause in unpurged.items()]
        summary = f"all entities are stopped, but the files on {some(dict(causes))} were not removed"
        raise DeviceErrors(summary, causes, "device_failed")
    still_on_record = {device: cause for device, cause in fleet.unlocked.items() if device in stopped}
    for device, cause in still_on_record.items():
        events.warning(f"{device}: its entities are stopped, but stay on record until the next `down`, since {cause}")
    holders = [*chosen.last_up.hosts, *fleet.hosts_with_release()]
    gone = [*cleared, *fleet.old_addresses]
    if dismantles and purge:
        gone += [*holders, *leftovers.hosts]
    given_up = out_of_reach | fleet.unreachable_retired if forget else {}
    was_up = bool(chosen.last_up.addresses)
    if was_up or holders or (leftovers.hosts and (purge or forget)):
        leftovers.update(add=holders if is_whole else [], drop=[*gone, *given_up])
    if is_whole and not still_on_record:
        chosen.forget()
    for host, cause in given_up.items():
        events.warning(f"{label(host)} is forgotten, with any files that it still has: {cause}")
    if out_of_reach and not forget:
        causes = [(label(host), cause) for host, cause in out_of_reach.items()]
        summary = (
            f"the cluster's files remain on {some(dict(causes))}. Mend the cause and run `deploy down --purge` again, "
            "or add --forget to give them up"
        )
        raise DeviceErrors(summary, causes, "device_failed")
    if purge:
        emptied_places = {host.place for host in gone}
        kept = (host for host in (*holders, *leftovers.hosts, *given_up) if host.place not in emptied_places)
        done.files_remain = [*dict.fromkeys(map(label, kept))]
        for target, record in chosen.local_state.leftovers().items():
            if record.hosts and target != chosen.target.name:
                events.warning(f"files remain on {target} too. `deploy down --purge --on {target}` removes them")
    return done


def _logins(fleet: Fleet) -> dict[DeviceHost, Connection]:
    return {fleet.hosts[name]: connection for name, connection in fleet.connections.items()} | fleet.former


def _set_aside(fleet: Fleet, idle: list[DeviceHost]) -> dict[DeviceHost, Cause]:
    """Of the places that hold only files, those that cannot be cleared, and why."""
    places = {host.place for host in idle}
    causes = {
        fleet.hosts[name]: cause for name, cause in fleet.unreachable.items() if fleet.hosts[name].place in places
    }
    in_use = {
        stray.connection
        for stray in fleet.strays
        if not stray.shares_slot and any(map(is_running, stray.entities.values()))
    }
    for host in idle:
        if host in fleet.unreachable_retired:
            causes[host] = fleet.unreachable_retired.pop(host)
        elif fleet.former.get(host) in in_use:
            fleet.leave_alone(host)
            what = "a cluster of this name has since been started there from another folder"
            causes[host] = Cause(what, "refused", "Take it down from there.")
    return causes


def _places_to_stop(fleet: Fleet, places: DeviceNames, idle: list[DeviceHost]) -> DeviceNames:
    stopped_earlier = {fleet.former.get(host) for host in idle} - {stray.connection for stray in fleet.strays}
    return {connection: names for connection, names in places.items() if connection not in stopped_earlier}


def _note_cleared(chosen: Selection, leftovers: Leftovers, cleared: list[DeviceHost]) -> None:
    """At once, since this `down` may be only of some devices, or fail on others."""
    if leftovers.hosts:
        leftovers.update(add=[], drop=cleared)
    places = {host.place for host in cleared}
    hosts = [host for host in chosen.last_up.hosts if host.place not in places]
    if hosts != chosen.last_up.hosts:
        chosen.local_state.save(chosen.target.name, replace(chosen.last_up, hosts=hosts))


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


def _failures(fleet: Fleet, lost: dict[Connection, Cause], forget: bool, idle: Container[DeviceHost]) -> dict[str, str]:
    """The devices on which entities may still run."""
    failures: dict[str, str] = {
        name: cause for name, cause in fleet.unreachable.items() if fleet.hosts[name] not in idle
    }
    failures |= {each.device: cause for each, cause in lost.items()}
    if not forget:
        for host, cause in fleet.unreachable_retired.items():
            failures[f"{host.device} (once at {host.where})"] = (
                f"{cause} If it is gone for good: `deploy down --forget`."
            )
    return failures
