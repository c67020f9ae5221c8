"""Import the workers: put each on its client, with its model."""

from dataclasses import dataclass

from orchestrator.domain import codes
from orchestrator.importer.entities import EntityKeys
from orchestrator.importer.models import ModelImporter
from orchestrator.importer.names import as_name, as_name_with_note
from orchestrator.importer.stock_files import StockFile
from orchestrator.importer.stock_schema import StockDc
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.stock_model import StockModel

_ROLES = {str(code): role for role, code in codes.SYSTEMS.items()}
# These are the codes of weighted and of autoencoder federations. They crash stock, but mean the same roles.
_ROLES |= {"3": "member", "4": "server", "5": "member", "6": "server"}


@dataclass(frozen=True)
class HostedWorker:
    """A worker that a client lists. Its names are those that the spec uses."""

    name: str
    client: str
    role: str  # none, member, server or tiles
    stock_model: StockModel  # This is also where stock keeps the worker's role and its group's token.
    model_origin: KeyPath
    model_type: str | None  # A server has none, because a spec gives it its members' model.

    @property
    def token(self) -> str:
        return self.stock_model.distributedSystemToken.strip()


def import_workers(
    dc: StockFile[StockDc], entities: dict[str, EntityKeys], models: ModelImporter
) -> list[HostedWorker]:
    """A group's server is returned too, but not added to its client: in a spec, the group makes it."""
    file = dc.document
    definitions = _find_definitions(dc)
    listed: set[str] = set()
    workers = []
    for index, client in enumerate(dc.content.clients):
        if client.name.strip() not in entities:
            continue
        client_keys = entities[client.name.strip()]
        for stock_name in filter(None, client.workers):
            listed.add(stock_name)
            if stock_name not in definitions:
                cause = f"the worker {stock_name} is not defined"
                file.report(("clients", index, "workers"), cause, "add it under `workers`")
                continue
            origin = ("workers", definitions[stock_name])
            sha = dc.content.workers[definitions[stock_name]].model_sha
            if sha not in dc.content.model_sha:
                cause = f"there is no model '{sha}'"
                file.report((*origin, "model_sha"), cause, "use one of the keys of `model_sha`")
                continue
            name = as_name_with_note(stock_name, file, origin)
            stock_model = dc.content.model_sha[sha]
            model_origin = ("model_sha", sha)
            role = _read_role(file, model_origin, stock_model)
            model_type = None
            if role != "server":
                model = models.add(model_origin, stock_model)
                client_keys.setdefault("workers", {})[name] = model
                model_type = models.models[model].get("type")
            workers.append(HostedWorker(name, as_name(client.name), role, stock_model, model_origin, model_type))
    for stock_name, index in definitions.items():
        if stock_name not in listed:
            file.note(("workers", index), f"{stock_name} is on no client, so it is left out")
    return workers


def _find_definitions(dc: StockFile[StockDc]) -> dict[str, int]:
    """The index at which each worker is first defined."""
    definitions: dict[str, int] = {}
    for index, worker in enumerate(dc.content.workers):
        if worker.name.strip() in definitions:
            dc.document.report(("workers", index), f"{worker.name} is defined twice", "give each a name of its own")
        else:
            definitions[worker.name.strip()] = index
    return definitions


def _read_role(file: Document, origin: KeyPath, model: StockModel) -> str:
    code = model.distributedSystemType.strip() or "0"
    place = (*origin, "distributedSystemType")
    if code not in _ROLES:
        file.report(place, f"'{code}' is not one of its codes", "use 0 alone, 1 member, 2 server or 7 tiles")
        return "none"
    if int(code) not in codes.SYSTEMS.values():
        file.note(place, f"type {code} crashes stock; here it is a federated {_ROLES[code]}")
    return _ROLES[code]
