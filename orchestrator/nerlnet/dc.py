"""The DC document, `dc_<name>.json`. Standard keys hold what stock Nerlnet accepts; `x_deploy` the exact value."""

import hashlib
import itertools
import json
from ipaddress import IPv4Address
from typing import Any

from orchestrator.domain import codes
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Address, Entity, Topology, Worker
from orchestrator.nerlnet.comm_map import read_dials
from orchestrator.nerlnet.worker_model import read_worker, stock_role, write_worker

UNTHROTTLED_FREQUENCY = 1000
DEFAULT_BATCH_SIZE = 32


def write_dc(topology: Topology, experiment: Experiment | None) -> dict[str, Any]:
    phases = experiment.phases if experiment else ()
    # Stock has one count for each source, so the first training phase sets it.
    epochs = {stream.source: stream.epochs for phase in reversed(phases) if phase.trains for stream in phase.streams}
    workers, models = _write_workers(topology, experiment)
    return {
        "nerlnetSettings": {
            "frequency": str(UNTHROTTLED_FREQUENCY),
            "batchSize": str(experiment.batch_size if experiment else DEFAULT_BATCH_SIZE),
        },
        **{name: {"port": str(topology.entities[name].port), "args": ""} for name in (MAIN_SERVER, API_SERVER)},
        "devices": _write_devices(topology),
        "routers": [_listed(router) | {"policy": "0"} for router in topology.of_kind("router")],
        "sources": [_write_source(source, epochs.get(source.name)) for source in topology.of_kind("source")],
        "clients": [
            _listed(client)
            | {"workers": ",".join(worker.name for worker in client.workers)}
            | {"x_deploy": {"threads": client.threads, "cuda": client.cuda}}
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


def _write_source(source: Entity, epochs: int | None) -> dict[str, Any]:
    return _listed(source) | {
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


def _write_workers(topology: Topology, experiment: Experiment | None) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    hosted = topology.workers().values()
    tokens = _tokens(list(dict.fromkeys(worker.group.name for worker in hosted if worker.group)))
    keys: dict[tuple[str, str | None, str], str] = {}
    workers, models = [], {}
    for worker in hosted:
        group = worker.group.name if worker.group else None
        if (kind := (worker.model.name, group, stock_role(worker))) not in keys:
            model = write_worker(worker, tokens.get(group or "", ""), experiment)
            keys[kind] = hashlib.sha256(json.dumps(model).encode()).hexdigest()
            models[keys[kind]] = model
        workers.append(
            {"name": worker.name, "model_sha": keys[kind]}
            | ({"x_deploy": {"rank": worker.rank}} if worker.rank else {})
        )
    return workers, models


def _tokens(groups: list[str]) -> dict[str, str]:
    """A group's name is its token if it has the right length."""
    own = {name: name for name in groups if len(name) == codes.TOKEN_LENGTH}
    spare = (token for number in itertools.count() if (token := f"g{number:04x}") not in own)
    return {name: own.get(name) or next(spare) for name in groups}


def read_topology(dc: dict[str, Any], conn: dict[str, Any]) -> Topology:
    """Read back the documents that this package wrote."""
    dials = read_dials(conn)
    hosts = {name: device["name"] for device in dc["devices"] for name in device["entities"].split(",")}
    models = {key: read_worker(model) for key, model in dc["model_sha"].items()}
    workers = {
        item["name"]: Worker(item["name"], *models[item["model_sha"]], **item.get("x_deploy", {}))
        for item in dc["workers"]
    }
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
