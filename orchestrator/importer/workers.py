"""Workers, their models and their groups."""

from dataclasses import dataclass
from typing import Any

from orchestrator.domain import codes
from orchestrator.importer.draft import Draft, as_name, noted_name, unused
from orchestrator.importer.entities import Entries
from orchestrator.importer.stock_documents import Dc, Read
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.worker_file import StockModel, read_arguments, read_stock_model

STOCK_EVERY = "100"
# Stock's weighted and autoencoder pairs crash it, but mean the same roles.
_ROLES = {str(code): role for role, code in codes.SYSTEMS.items()} | {"3": "member", "5": "member"}
_ROLES |= {"4": "server", "6": "server"}


@dataclass
class StockWorker:
    """A worker's place under a token."""

    name: str
    client: str
    origin: KeyPath
    stock: StockModel


def import_workers(draft: Draft, dc: Read[Dc], entries: Entries) -> None:
    file, content = dc.file, dc.content
    defined: dict[str, int] = {}
    for index, worker in enumerate(content.workers):
        if defined.setdefault(worker.name.strip(), index) != index:
            file.report(("workers", index), f"{worker.name} is defined twice", "give each a name of its own")
    hosted, models, tokens = set(), Models(draft, file), dict[str, dict[str, list[StockWorker]]]()
    for index, client in enumerate(content.clients):
        for name in filter(None, client.workers if client.name.strip() in entries else ()):
            hosted.add(name)
            if name not in defined:
                file.report(
                    ("clients", index, "workers"), f"the worker {name} is not defined", "add it under `workers`"
                )
                continue
            key = content.workers[defined[name]].model_sha
            if key not in content.model_sha:
                cause = f"there is no model '{key}'"
                file.report(("workers", defined[name], "model_sha"), cause, "use one of the keys of `model_sha`")
                continue
            origin, stock = ("model_sha", key), content.model_sha[key]
            worker_entry = StockWorker(
                noted_name(name, file, ("workers", defined[name])), as_name(client.name), origin, stock
            )
            role = _role(file, worker_entry)
            if role != "server":
                entries[client.name.strip()].setdefault("workers", {})[worker_entry.name] = models.name(origin, stock)
            if role != "none":
                tokens.setdefault(stock.distributedSystemToken.strip(), {}).setdefault(role, []).append(worker_entry)
    for name in defined.keys() - hosted:
        file.note(("workers", defined[name]), f"{name} is on no client, so it is left out")
    taken = {as_name(name).casefold() for name in (*entries, *defined)}
    for token, worker_entries in tokens.items():
        _import_group(draft, file, token, worker_entries, taken)


class Models:
    """Models that differ only in their place in a group become one."""

    def __init__(self, draft: Draft, file: Document) -> None:
        self._draft, self._file = draft, file
        self._by_origin: dict[KeyPath, str] = {}
        self._by_content: dict[str, str] = {}
        self._taken: set[str] = set()

    def name(self, origin: KeyPath, stock: StockModel) -> str:
        if origin not in self._by_origin:
            mapping = read_stock_model(self._file, origin, stock)
            if repr(mapping) not in self._by_content:
                name = self._by_content[repr(mapping)] = unused(_kind(mapping), self._taken)
                self._draft.put(("models", name), mapping, self._file, origin)
                self._draft.origins |= StockModel.origins(("models", name), self._file, origin)
            self._by_origin[origin] = self._by_content[repr(mapping)]
        return self._by_origin[origin]


def _kind(mapping: dict[str, Any]) -> str:
    if mapping.get("type") != "nn":
        return str(mapping.get("type") or "model")
    return "script" if "torchscript" in mapping else "cnn" if "conv" in mapping.get("layer_types", "") else "net"


def _role(file: Document, worker_entry: StockWorker) -> str:
    code, place = (
        worker_entry.stock.distributedSystemType.strip() or "0",
        (*worker_entry.origin, "distributedSystemType"),
    )
    if code not in _ROLES:
        file.report(place, f"'{code}' is not one of its codes", "use 0 alone, 1 member, 2 server or 7 tiles")
    elif int(code) not in codes.SYSTEMS.values():
        file.note(place, f"type {code} crashes stock; here it is a federated {_ROLES[code]}")
    return _ROLES.get(code, "none")


def _import_group(
    draft: Draft, file: Document, token: str, worker_entries: dict[str, list[StockWorker]], taken: set[str]
) -> None:
    first = next(iter(worker_entries.values()))[0]
    place = (*first.origin, "distributedSystemToken")
    members, servers, tiles = (worker_entries.get(role, []) for role in ("member", "server", "tiles"))
    if tiles and (members or servers):
        return file.report(place, f"tiles and federated workers share the token '{token}'", "give each group its own")
    if not tiles and (not members or len(servers) != 1):
        cause = f"the token '{token}' has {len(members)} federated members and {len(servers)} servers"
        return file.report(place, cause, "give a group's members and its one server the same token")
    if len(token) != codes.TOKEN_LENGTH:
        file.note(
            place, f"stock wants {codes.TOKEN_LENGTH} characters, not '{token}'; compile writes a token that fits"
        )
    group: dict[str, Any] = {
        "strategy": "ensemble",
        "members": [worker_entry.name for worker_entry in tiles],
        "tiles": True,
    }
    if not tiles:
        group = {
            "strategy": "fedavg",
            "members": [worker_entry.name for worker_entry in members],
            "every": _every(file, members),
        }
        group |= {"server": servers[0].client, "server_name": servers[0].name}
        if any(getattr(servers[0].stock, key) != getattr(members[0].stock, key) for key in ("layersSizes", "pt_path")):
            cause = f"the server {servers[0].name} has other layers than its member {members[0].name}"
            file.report((*servers[0].origin, "layersSizes"), cause, "give them the same")
    name = unused(as_name(token or "group"), taken)
    draft.put(("groups", name), group, file, first.origin, every="distributedSystemArgs", members="layersSizes")


def _every(file: Document, members: list[StockWorker]) -> str:
    counts = [read_arguments(worker_entry.stock.distributedSystemArgs).get("SyncMaxCount") for worker_entry in members]
    place = (*members[0].origin, "distributedSystemArgs")
    if len(set(counts)) > 1:
        file.note(place, f"the members' SyncMaxCount differ, and all get that of {members[0].name}")
    if not counts[0]:
        file.note(place, f"there is no SyncMaxCount, so it is {STOCK_EVERY}")
    return counts[0] or STOCK_EVERY
