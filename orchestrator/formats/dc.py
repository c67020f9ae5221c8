"""The DC document, `dc_<name>.json`. Standard keys hold what stock Nerlnet accepts; `x_deploy` the exact value."""

import hashlib
import itertools
import json
from ipaddress import IPv4Address
from typing import Any

from orchestrator.formats import codes
from orchestrator.formats.comm_map import read_dials
from orchestrator.formats.flow import Experiment
from orchestrator.formats.topology import API_SERVER, MAIN_SERVER, Address, Entity, Topology
from orchestrator.formats.worker_model import read_worker, write_model

UNTHROTTLED_FREQUENCY = 1000
DEFAULT_BATCH_SIZE = 32


def write_dc(topology: Topology, experiment: Experiment | None) -> dict[str, Any]:
    phases = experiment.phases if experiment else ()
    # Stock has one count for each source, so the first training phase sets it.
    epochs = {stream.source: phase.epochs for phase in reversed(phases) if phase.trains for stream in phase.streams}
    workers, models = _write_workers(topology)
    return {
        "nerlnetSettings": {
            "frequency": str(UNTHROTTLED_FREQUENCY),
            "batchSize": str(experiment.batch_size if experiment else DEFAULT_BATCH_SIZE),
        },
        **{name: {"port": str(topology.entities[name].port), "args": ""} for name in (MAIN_SERVER, API_SERVER)},
        "devices": _write_devices(topology),
        "routers": [_listed(router) | {"policy": "0"} for router in topology.of_kind("router")],
        "sources": [_write_source(source, epochs.get(source.name, 1)) for source in topology.of_kind("source")],
        "clients": [
            _listed(client)
            | {"workers": ",".join(worker.name for worker in client.workers), "x_deploy": {"threads": client.threads}}
            for client in topology.of_kind("client")
        ],
        "workers": workers,
        "model_sha": models,
        "x_deploy": {"name": topology.name},
    }


def _listed(entity: Entity) -> dict[str, Any]:
    return {"name": entity.name, "port": str(entity.port)}


def _write_devices(topology: Topology) -> list[dict[str, Any]]:
    # Stock wants an address for each device, so devices that share one get spare loopback addresses.
    used = {address.ipv4 for address in topology.devices.values()}
    loopback = (str(IPv4Address("127.0.0.1") + step) for step in itertools.count())
    spare = (ipv4 for ipv4 in loopback if ipv4 not in used)
    seen, devices = set(), []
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


def _write_source(source: Entity, epochs: int) -> dict[str, Any]:
    return _listed(source) | {
        "frequency": str(max(1, round(source.frequency or UNTHROTTLED_FREQUENCY))),
        "policy": str(codes.POLICIES[str(source.policy)]),
        "epochs": str(epochs),
        "type": "0",
        "x_deploy": {"policy": source.policy, "frequency": source.frequency},
    }


def _write_workers(topology: Topology) -> tuple[list[dict[str, str]], dict[str, Any]]:
    tokens: dict[str, str] = {}
    workers, models = [], {}
    for worker in topology.workers().values():
        token = tokens.setdefault(worker.group.name, f"g{len(tokens):04x}") if worker.group else "none"
        model = write_model(worker, token)
        key = hashlib.sha256(json.dumps(model).encode()).hexdigest()
        models[key] = model
        workers.append({"name": worker.name, "model_sha": key})
    return workers, models


def read_topology(dc: dict[str, Any], conn: dict[str, Any]) -> Topology:
    """Read back the documents that this package wrote."""
    dials = read_dials(conn)
    hosts = {name: device["name"] for device in dc["devices"] for name in device["entities"].split(",")}
    workers = {item["name"]: read_worker(item["name"], dc["model_sha"][item["model_sha"]]) for item in dc["workers"]}
    items = [("main_server", dc[MAIN_SERVER] | {"name": MAIN_SERVER})]
    items += [("api_server", dc[API_SERVER] | {"name": API_SERVER})]
    items += [(kind, item) for kind in ("router", "source", "client") for item in dc[f"{kind}s"]]
    entities = {}
    for kind, item in items:
        name = item["name"]
        hosted = tuple(workers[worker] for worker in item["workers"].split(",")) if kind == "client" else ()
        exact = item.get("x_deploy", {})
        entities[name] = Entity(name, kind, hosts[name], int(item["port"]), dials[name], workers=hosted, **exact)
    devices = {device["name"]: Address(**device["x_deploy"]) for device in dc["devices"]}
    return Topology(dc["x_deploy"]["name"], devices, entities)
