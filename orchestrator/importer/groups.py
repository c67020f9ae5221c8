"""Import the groups. In stock, a group is the workers whose models have the same token."""

from collections.abc import Iterable
from typing import NotRequired, TypedDict

from orchestrator.domain import codes
from orchestrator.importer.draft import Draft
from orchestrator.importer.names import as_name, claim_name
from orchestrator.importer.workers import HostedWorker
from orchestrator.spec.document import Document
from orchestrator.spec.worker_file import read_arguments

STOCK_EVERY = "100"


class GroupKeys(TypedDict):
    """A group as a spec would spell it."""

    strategy: str
    members: list[str]
    tiles: NotRequired[bool]
    every: NotRequired[str]
    server: NotRequired[str]
    server_name: NotRequired[str]


def import_groups(draft: Draft, file: Document, workers: list[HostedWorker], other_names: Iterable[str]) -> None:
    """No group is given one of the `other_names`."""
    by_token: dict[str, list[HostedWorker]] = {}
    for worker in workers:
        if worker.role != "none":
            by_token.setdefault(worker.token, []).append(worker)
    taken = {as_name(name).casefold() for name in other_names}
    for token, holders in by_token.items():
        if group := _read_group(file, token, holders):
            name = claim_name(as_name(token or "group"), taken)
            origin = holders[0].model_origin
            draft.add("groups", name, group, file, origin, every="distributedSystemArgs", members="layersSizes")


def _read_group(file: Document, token: str, workers: list[HostedWorker]) -> GroupKeys | None:
    place = (*workers[0].model_origin, "distributedSystemToken")
    members = [worker for worker in workers if worker.role == "member"]
    servers = [worker for worker in workers if worker.role == "server"]
    tiles = [worker for worker in workers if worker.role == "tiles"]
    if tiles and (members or servers):
        file.report(place, f"tiles and federated workers share the token '{token}'", "give each group its own")
        return None
    if not tiles and (not members or len(servers) != 1):
        cause = f"the token '{token}' has {len(members)} federated members and {len(servers)} servers"
        file.report(place, cause, "give a group's members and its one server the same token")
        return None
    if len(token) != codes.TOKEN_LENGTH:
        note = f"stock wants {codes.TOKEN_LENGTH} characters, not '{token}'; compile writes a token that fits"
        file.note(place, note)
    if tiles:
        return {"strategy": "ensemble", "members": [worker.name for worker in tiles], "tiles": True}
    [server] = servers
    _check_same_layers(file, server, members[0])
    return {
        "strategy": "fedavg",
        "members": [member.name for member in members],
        "every": _read_every(file, members),
        "server": server.client,
        "server_name": server.name,
    }


def _check_same_layers(file: Document, server: HostedWorker, member: HostedWorker) -> None:
    has_same_sizes = server.stock_model.layersSizes == member.stock_model.layersSizes
    has_same_file = server.stock_model.pt_path == member.stock_model.pt_path
    if not (has_same_sizes and has_same_file):
        cause = f"the server {server.name} has other layers than its member {member.name}"
        file.report((*server.model_origin, "layersSizes"), cause, "give them the same")


def _read_every(file: Document, members: list[HostedWorker]) -> str:
    counts = [read_arguments(member.stock_model.distributedSystemArgs).get("SyncMaxCount") for member in members]
    place = (*members[0].model_origin, "distributedSystemArgs")
    if len(set(counts)) > 1:
        file.note(place, f"the members' SyncMaxCount differ, and all get that of {members[0].name}")
    if not counts[0]:
        file.note(place, f"there is no SyncMaxCount, so it is {STOCK_EVERY}")
    return counts[0] or STOCK_EVERY
