"""The DC document, `dc_<name>.json`: the devices, the entities on them, and the workers' models."""

from __future__ import annotations

import hashlib
import itertools
import json
from dataclasses import replace
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from orchestrator.domain import codes
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Address, Entity, Topology, Worker
from orchestrator.nerlnet.conn import read_dials
from orchestrator.nerlnet.documents import (
    ClientEntry,
    DcDocument,
    DeviceEntry,
    RouterEntry,
    ServerEntry,
    SourceEntry,
    WorkerEntry,
    as_document,
)
from orchestrator.nerlnet.worker_model import read_worker, stock_role, write_worker

if TYPE_CHECKING:  # Every entity reads the topology as it starts, and a router has no use for an experiment.
    from orchestrator.domain.experiment import Experiment

UNTHROTTLED_FREQUENCY = 1000
DEFAULT_BATCH_SIZE = 32


def write_dc(topology: Topology, experiment: Experiment | None) -> DcDocument:
    epochs = _epochs_by_source(experiment) if experiment else {}
    workers, models = _write_workers(topology, experiment)
    return {
        "nerlnetSettings": {
            "frequency": str(UNTHROTTLED_FREQUENCY),
            "batchSize": str(experiment.batch_size if experiment else DEFAULT_BATCH_SIZE),
        },
        "mainServer": _write_server(topology.entities[MAIN_SERVER]),
        "apiServer": _write_server(topology.entities[API_SERVER]),
        "devices": _write_devices(topology),
        "routers": [_write_router(router) for router in topology.of_kind("router")],
        "sources": [_write_source(source, epochs.get(source.name)) for source in topology.of_kind("source")],
        "clients": [_write_client(client) for client in topology.of_kind("client")],
        "workers": workers,
        "model_sha": models,
        "x_deploy": {"name": topology.name},
    }


def _epochs_by_source(experiment: Experiment) -> dict[str, int]:
    """Stock has one count for each source, so the source's first training phase sets it."""
    epochs: dict[str, int] = {}
    for phase in experiment.phases:
        if phase.trains:
            for stream in phase.streams:
                epochs.setdefault(stream.source, stream.epochs)
    return epochs


def _write_devices(topology: Topology) -> list[DeviceEntry]:
    # Stock wants an address for each device, so devices that share one get spare loopback addresses.
    used = {address.ipv4 for address in topology.devices.values()}
    loopback = (str(IPv4Address("127.0.0.1") + step) for step in itertools.count())
    spare = (ipv4 for ipv4 in loopback if ipv4 not in used)
    seen: set[str] = set()
    devices: list[DeviceEntry] = []
    for name, entities in topology.by_device().items():
        address = topology.devices[name]
        devices.append(
            {
                "name": name,
                "ipv4": next(spare) if address.ipv4 in seen else address.ipv4,
                "entities": ",".join(entity.name for entity in entities),
                "x_deploy": {"ipv4": address.ipv4, "bind": address.bind},
            }
        )
        seen.add(address.ipv4)
    return devices


def _write_server(server: Entity) -> ServerEntry:
    return {"port": str(server.port), "args": ""}


def _write_router(router: Entity) -> RouterEntry:
    return {"name": router.name, "port": str(router.port), "policy": "0"}


def _write_source(source: Entity, epochs: int | None) -> SourceEntry:
    return {
        "name": source.name,
        "port": str(source.port),
        "frequency": str(max(1, round(source.frequency or UNTHROTTLED_FREQUENCY))),
        "policy": str(codes.POLICIES[str(source.policy)]),
        "epochs": str(epochs or source.epochs or 1),
        "type": "0",
        "x_deploy": {
            "policy": source.policy,
            "frequency": source.frequency,
            "epochs": source.epochs,
            "file": source.file,
        },
    }


def _write_client(client: Entity) -> ClientEntry:
    return {
        "name": client.name,
        "port": str(client.port),
        "workers": ",".join(worker.name for worker in client.workers),
        "x_deploy": {"threads": client.threads, "cuda": client.cuda},
    }


def _write_workers(
    topology: Topology, experiment: Experiment | None
) -> tuple[list[WorkerEntry], dict[str, dict[str, object]]]:
    """The workers, and their models by hash. Workers with one model, group and role share a hash."""
    workers = topology.workers().values()
    tokens = _group_tokens([worker.group.name for worker in workers if worker.group])
    hashes: dict[tuple[str, str | None, str], str] = {}
    entries = []
    models = {}
    for worker in workers:
        group = worker.group.name if worker.group else None
        variant = (worker.model.name, group, stock_role(worker))
        if variant not in hashes:
            model = write_worker(worker, tokens[group] if group else "", experiment)
            hashes[variant] = hashlib.sha256(json.dumps(model).encode()).hexdigest()
            models[hashes[variant]] = model
        entry: WorkerEntry = {"name": worker.name, "model_sha": hashes[variant]}
        if worker.rank:
            entry["x_deploy"] = {"rank": worker.rank}
        entries.append(entry)
    return entries, models


def _group_tokens(groups: list[str]) -> dict[str, str]:
    """Stock knows a group by a token of a fixed length. A name of that length is its own token."""
    fitting = {name for name in groups if len(name) == codes.TOKEN_LENGTH}
    numbered = (f"g{number:04x}" for number in itertools.count())
    spare = (token for token in numbered if token not in fitting)
    return {name: name if name in fitting else next(spare) for name in dict.fromkeys(groups)}


def read_topology(dc: object, conn: object) -> Topology:
    """Read back the parsed JSON of documents that the compiler wrote. Other people's go through the importer."""
    document = as_document(DcDocument, dc)
    devices = {device["name"]: Address(**device["x_deploy"]) for device in document["devices"]}
    entities = {entity.name: entity for entity in _read_entities(document, read_dials(conn))}
    return Topology(document["x_deploy"]["name"], devices, entities)


def _read_entities(dc: DcDocument, dials: dict[str, tuple[str, ...]]) -> list[Entity]:
    device_of = {name: device["name"] for device in dc["devices"] for name in device["entities"].split(",")}
    workers = _read_workers(dc)

    def placed(name: str, kind: str, port: str) -> Entity:
        return Entity(name, kind, device_of[name], int(port), dials[name])

    entities = [
        placed(MAIN_SERVER, "main_server", dc["mainServer"]["port"]),
        placed(API_SERVER, "api_server", dc["apiServer"]["port"]),
    ]
    for router in dc["routers"]:
        entities.append(placed(router["name"], "router", router["port"]))
    for source in dc["sources"]:
        entities.append(replace(placed(source["name"], "source", source["port"]), **source["x_deploy"]))
    for client in dc["clients"]:
        hosted = tuple(workers[name] for name in client["workers"].split(","))
        entities.append(replace(placed(client["name"], "client", client["port"]), workers=hosted, **client["x_deploy"]))
    return entities


def _read_workers(dc: DcDocument) -> dict[str, Worker]:
    models = {sha: read_worker(model) for sha, model in dc["model_sha"].items()}
    workers = {}
    for entry in dc["workers"]:
        model, group = models[entry["model_sha"]]
        rank = entry["x_deploy"]["rank"] if "x_deploy" in entry else 0
        workers[entry["name"]] = Worker(entry["name"], model, group, rank)
    return workers
