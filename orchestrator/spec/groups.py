"""Put workers into groups, and give each group the server that it needs."""

from dataclasses import replace

from orchestrator.formats import codes
from orchestrator.formats.model import Model
from orchestrator.formats.topology import Group, Worker
from orchestrator.spec.document import Document
from orchestrator.spec.names import Names
from orchestrator.spec.schema import GroupSpec


def form_group(
    document: Document, names: Names, name: str, spec: GroupSpec, workers: dict[str, Worker], hosts: dict[str, str]
) -> list[str]:
    """Returns the members. `workers`, and `hosts` with the client of each, are updated."""
    path = ("groups", name)
    named = names.expand_all(spec.members, (*path, "members"), "worker")
    host = names.expand_one(spec.server, (*path, "server"), "client") if spec.server else None
    server = None if spec.strategy == "ensemble" else spec.server_name or f"{name}_server"
    group = Group(name, spec.strategy, spec.every, server, spec.tiles)
    if spec.tiles and not group.votes:
        document.report((*path, "tiles"), "only an ensemble has tiles", "remove it, or use `strategy: ensemble`")
    members = [workers[member] for member in named if member in workers]
    if not names.define(name, "group", path, [""]) or (server and not names.define(server, "group server", path, [""])):
        return named
    for member in members:
        if member.group:
            cause = f"{member.name} is already in the group {member.group.name}"
            document.report((*path, "members"), cause, "keep it in one group")
        elif _likeness(member.model, group) != _likeness(members[0].model, group):
            cause = (
                f"{members[0].name} has the model {members[0].model.name}, but {member.name} has {member.model.name}"
            )
            fix = f"give all members models with the same {'kind of output' if group.votes else 'layers'}"
            document.report((*path, "members"), cause, fix)
        workers[member.name] = replace(member, group=group)
    if members and group.votes and members[0].model.predicts == codes.INPUTS and not members[0].model.detector:
        document.report((*path, "strategy"), "autoencoders give nothing to vote on", "use fedavg, or no group")
    if members and server:
        workers[server], hosts[server] = Worker(server, members[0].model, group), host or hosts[members[0].name]
    return named


def _likeness(model: Model, group: Group) -> object:
    """What members must have in common. Their optimizers and losses may differ."""
    if group.votes:  # the data, which all must fit, settles the rest
        return model.predicts if model.predicts in (codes.INPUTS, codes.TOKENS) else None, bool(model.detector)
    return model.layers, model.foreign, model.init, model.detector
