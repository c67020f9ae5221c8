"""Devices, entities and links."""

import re
from typing import Any

from orchestrator.domain import codes
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER
from orchestrator.importer.draft import Draft, as_name, noted_name
from orchestrator.importer.stock_documents import Conn, Dc, Read, Source
from orchestrator.spec.document import Document, KeyPath

Entries = dict[str, dict[str, Any]]  # the spec's mapping for each entity, by its name in the files


def import_entities(draft: Draft, dc: Read[Dc]) -> Entries:
    file, hosts = dc.file, _import_devices(draft, dc)
    entries: Entries = {}
    for name, key in ((MAIN_SERVER, "main_server"), (API_SERVER, "api_server")):
        if name not in hosts:
            file.report(("devices",), f"no device lists {name}", "add it to one device's entities")
        entries[name] = {"device": hosts.get(name, ""), "port": getattr(dc.content, name).port}
        draft.put((key,), entries[name], file, (name,), port="port")
    for section in ("routers", "sources", "clients"):
        for index, entity in enumerate(getattr(dc.content, section)):
            origin, name = (section, index), entity.name.strip()
            if name not in hosts:
                file.note(origin, f"{name} is on no device, so it is left out")
                continue
            entry = {"device": hosts[name], "port": entity.port}
            entry |= _source(file, origin, entity) if isinstance(entity, Source) else {}
            path = (section, noted_name(name, file, origin))
            draft.put(path, entry, file, origin, port="port", frequency="frequency", epochs="epochs", workers="workers")
            entries.setdefault(name, entry)
    return entries


def _import_devices(draft: Draft, dc: Read[Dc]) -> dict[str, str]:
    file, content = dc.file, dc.content
    defined = {each.name.strip() for each in (*content.routers, *content.sources, *content.clients)}
    hosts: dict[str, str] = {}
    for index, device in enumerate(content.devices):
        origin, entry = ("devices", index), {"ipv4": device.ipv4.strip()}
        name = noted_name(device.name, file, origin)
        if re.fullmatch(r"[xX.]*", entry["ipv4"]):
            file.note((*origin, "ipv4"), f"'{device.ipv4}' is a placeholder, so {name} has no address")
            entry = {}
        draft.put(("devices", name), entry, file, origin, ipv4="ipv4")
        for entity in filter(None, device.entities):
            if entity not in defined and entity not in (MAIN_SERVER, API_SERVER):
                file.note((*origin, "entities"), f"{entity} is not defined, so it is left out")
            elif hosts.setdefault(entity, name) != name:
                file.report((*origin, "entities"), f"{entity} is also on {hosts[entity]}", "list it on one device")
    return hosts


def _source(file: Document, origin: KeyPath, source: Source) -> dict[str, Any]:
    policy = codes.name_of(codes.POLICIES, source.policy.strip())
    if not policy:
        file.note((*origin, "policy"), f"stock takes '{source.policy}' for casting, and so does the spec")
    if source.type.strip() != "0":
        file.note((*origin, "type"), "every source streams rows of the CSV, here as in stock")
    frequency = int(source.frequency) if source.frequency.is_integer() else source.frequency
    return {"policy": policy or "casting", "frequency": frequency} | (
        {"epochs": source.epochs} if source.epochs != 1 else {}
    )


def import_links(draft: Draft, conn: Read[Conn], entries: Entries, dc: Dc) -> None:
    file, routers = conn.file, {each.name.strip() for each in dc.routers} & entries.keys()
    dials: dict[str, list[str]] = {name: [] for name in entries}
    for key, others in conn.content.connectionsMap.items():
        origin = ("connectionsMap", key)
        for ends in ((key.strip(), other.strip()) for other in others if other.strip()):
            caller, called = ends if ends[1] in routers else ends[::-1]
            if unknown := [end for end in ends if end not in entries]:
                file.note(origin, f"{unknown[0]} is not an entity on any device, so its link is left out")
            elif called not in routers or caller == called:
                if set(ends) != {MAIN_SERVER, API_SERVER}:
                    file.note(origin, f"a link from {ends[0]} to {ends[1]} carries nothing, so it is left out")
            elif called not in dials[caller] and caller not in dials[called]:
                dials[caller].append(called)
    if not set(dials.pop(API_SERVER)) <= set(dials[MAIN_SERVER]):
        file.note(("connectionsMap",), f"{API_SERVER} uses the main server's routers, not its own")
    for name, dialled in dials.items():
        names = [as_name(each) for each in dialled]
        if name in routers:
            entries[name] |= {"links": names} if names else {}
            draft.trace(("routers", as_name(name)), file, ("connectionsMap", name))  # for a path that is missing
        elif not names:
            file.report(("connectionsMap",), f"{name} is linked to no router", f"add {name} to a router's list")
        elif len(routers) > 1:
            entries[name]["router"] = names if len(names) > 1 else names[0]
        if name not in routers and len(names) > 1:
            file.note(
                ("connectionsMap",), f"only routers forward, so {name} uses {names[0]} and fails over to the rest"
            )
