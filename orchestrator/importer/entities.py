"""Import the devices, and the entities on them."""

import re
from collections.abc import Sequence
from typing import TypedDict

from orchestrator.domain import codes
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER
from orchestrator.importer.draft import Draft
from orchestrator.importer.names import as_name_with_note
from orchestrator.importer.stock_files import StockFile
from orchestrator.importer.stock_schema import StockDc, StockEntity, StockSource
from orchestrator.spec.document import Document, KeyPath

_STOCK_KEYS = {key: key for key in ("port", "frequency", "epochs", "workers")}


class EntityKeys(TypedDict, total=False):
    """An entity as a spec would spell it."""

    device: str
    port: int
    policy: str
    frequency: float
    epochs: int
    links: list[str]
    router: str | list[str]
    workers: dict[str, str]


def import_entities(draft: Draft, dc: StockFile[StockDc]) -> dict[str, EntityKeys]:
    """Returns each entity by its name in Nerlnet's files, for links and workers to be added to."""
    file = dc.document
    device_of = _import_devices(draft, dc)
    entities: dict[str, EntityKeys] = {}
    servers = [(MAIN_SERVER, "main_server", dc.content.mainServer), (API_SERVER, "api_server", dc.content.apiServer)]
    for name, key, server in servers:
        if name not in device_of:
            file.report(("devices",), f"no device lists {name}", "add it to one device's entities")
        entities[name] = {"device": device_of.get(name, ""), "port": server.port}
        draft.put(key, entities[name], file, (name,), port="port")
    for section, stock_entities in _sections(dc.content).items():
        for index, stock in enumerate(stock_entities):
            origin = (section, index)
            name = stock.name.strip()
            if name not in device_of:
                file.note(origin, f"{name} is on no device, so it is left out")
                continue
            entity: EntityKeys = {"device": device_of[name], "port": stock.port}
            if isinstance(stock, StockSource):
                entity.update(_source_keys(file, origin, stock))
            draft.add(section, as_name_with_note(name, file, origin), entity, file, origin, **_STOCK_KEYS)
            entities.setdefault(name, entity)
    return entities


def _sections(dc: StockDc) -> dict[str, Sequence[StockEntity]]:
    return {"routers": dc.routers, "sources": dc.sources, "clients": dc.clients}


def _import_devices(draft: Draft, dc: StockFile[StockDc]) -> dict[str, str]:
    """Returns the device of each entity."""
    file = dc.document
    defined = {entity.name.strip() for section in _sections(dc.content).values() for entity in section}
    defined |= {MAIN_SERVER, API_SERVER}
    device_of: dict[str, str] = {}
    for index, device in enumerate(dc.content.devices):
        origin = ("devices", index)
        name = as_name_with_note(device.name, file, origin)
        keys = {"ipv4": device.ipv4.strip()}
        if re.fullmatch(r"[xX.]*", keys["ipv4"]):
            file.note((*origin, "ipv4"), f"'{device.ipv4}' is a placeholder, so {name} has no address")
            keys = {}
        draft.add("devices", name, keys, file, origin, ipv4="ipv4")
        for entity in filter(None, device.entities):
            if entity not in defined:
                file.note((*origin, "entities"), f"{entity} is not defined, so it is left out")
            elif device_of.setdefault(entity, name) != name:
                file.report((*origin, "entities"), f"{entity} is also on {device_of[entity]}", "list it on one device")
    return device_of


def _source_keys(file: Document, origin: KeyPath, source: StockSource) -> EntityKeys:
    policy = codes.name_of(codes.POLICIES, source.policy.strip())
    if not policy:
        file.note((*origin, "policy"), f"stock takes '{source.policy}' for casting, and so does the spec")
    if source.type.strip() != "0":
        file.note((*origin, "type"), "every source streams rows of the CSV, here as in stock")
    frequency = int(source.frequency) if source.frequency.is_integer() else source.frequency
    keys: EntityKeys = {"policy": policy or "casting", "frequency": frequency}
    if source.epochs != 1:
        keys["epochs"] = source.epochs
    return keys
