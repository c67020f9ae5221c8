"""Entities that are not where the spec puts their device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from orchestrator.fleet.connection import Connection
from orchestrator.protocol.agent_calls import EntityReport


@dataclass(frozen=True)
class Stray:
    """Entities under a device name or on a host that the spec no longer has."""

    connection: Connection
    device: str
    entities: dict[str, EntityReport]
    authority: str | None
    shares_slot: bool = False  # whether the device's new host has the very same files, as with a home on NFS


def runs_here(entity: EntityReport) -> bool:
    """Whether it has a process or a supervisor on the machine that reported it."""
    return bool(entity["pid"]) or entity["state"] not in ("dead", "finished", "failed")


def is_running(entity: EntityReport) -> bool:
    """Whether it is anything but dead, here or on a machine that shares the home."""
    return bool(entity["pid"] or entity["runs_on"]) or entity["state"] != "dead"


def find_strays(placed: Sequence[EntityReport], sightings: Iterable[Stray]) -> list[Stray]:
    """`placed` is what the spec's devices report, and `sightings` all that was seen at other places.

    Several hosts may be one machine or share a home, so one entity may be seen many times. Its token tells it from
    others, and it belongs to the place where it has a process.
    """
    sightings = list(sightings)
    on_record = {entity["token"] for entity in placed}
    assigned = {entity["token"] for entity in placed if runs_here(entity)}
    seen_running = {entity["token"] for each in sightings for entity in each.entities.values() if runs_here(entity)}
    strays = []
    for sighting in sightings:
        own = {}
        for name, entity in sighting.entities.items():
            token = entity["token"]
            has_better_place = not runs_here(entity) and (token in on_record or token in seen_running)
            if token not in assigned and not has_better_place:
                own[name] = entity
                assigned.add(token)
        if own:
            shares_slot = any(entity["token"] in on_record for entity in sighting.entities.values())
            strays.append(replace(sighting, entities=own, shares_slot=shares_slot))
    return strays
