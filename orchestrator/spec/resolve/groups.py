"""Put workers into groups, and give each group the servers that it needs."""

import itertools
from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.model import Model, Optimizer
from orchestrator.domain.topology import Group, Stragglers, Worker
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.names import Namespace
from orchestrator.spec.resolve.training import resolve_optimizer
from orchestrator.spec.schema.group import GroupSpec

DEFAULT_STALENESS = 3
# Any strategy accepts the other keys, so that changing the strategy alone is enough.
_ONLY_FOR = {
    **dict.fromkeys(("shards", "sync", "staleness"), ("parameter_server",)),
    **dict.fromkeys(("fraction", "proximal", "server_optimizer"), ("fedavg",)),
    "stragglers": ("fedavg", "parameter_server"),
    "microbatches": ("pipeline",),
    "tiles": ("ensemble",),
}


class Groups:
    def __init__(
        self, document: Document, names: Namespace, workers: dict[str, Worker], hosts: dict[str, str], is_trusted: bool
    ) -> None:
        """`workers`, and `hosts` with the client of each, are updated."""
        self._document, self._names, self._workers, self._hosts = document, names, workers, hosts
        self._is_trusted = is_trusted

    def form(self, name: str, spec: GroupSpec) -> list[str]:
        """Returns the members."""
        path, names = ("groups", name), self._names
        named = names.expand_all(spec.members, (*path, "members"), "worker")
        members = [self._workers[member] for member in named if member in self._workers]
        clients = names.expand_all(spec.server or [], (*path, "server"), "client")
        if not names.define(name, "group", path, [""]) or not members:
            return named
        servers = self._servers(path, spec, len(clients))
        group = self._group(name, spec, tuple(servers))
        self._check_keys(path, spec, group)
        self._check_members(path, group, members)
        for rank, member in enumerate(members):
            self._workers[member.name] = replace(member, group=group, rank=rank)
        homes = clients or list(dict.fromkeys(self._hosts[member.name] for member in members))
        for server, client in zip(servers, itertools.cycle(homes), strict=False):
            self._workers[server], self._hosts[server] = Worker(server, members[0].model, group), client
        return named

    def _servers(self, path: KeyPath, spec: GroupSpec, clients: int) -> list[str]:
        if spec.strategy not in ("fedavg", "parameter_server"):
            return []
        count = (spec.shards or clients or 1) if spec.strategy == "parameter_server" else 1
        if clients > count:
            cause = f"there are {clients} clients here for {count} server{'s' * (count > 1)}"
            self._document.report((*path, "server"), cause, "name one for each")
        suffixes = [str(number + 1) for number in range(count)] if count > 1 else [""]
        return self._names.define(spec.server_name or f"{path[1]}_server", "group server", path, suffixes)

    def _group(self, name: str, spec: GroupSpec, servers: tuple[str, ...]) -> Group:
        sync, optimizer = spec.sync or ("ssp" if spec.staleness is not None else "bsp"), None
        if own := spec.server_optimizer:
            # A step of 1 is the plain mean, so that is where a server's descent starts from.
            own = own.model_copy(update={"lr": own.lr or (0.01 if "adam" in own.type else 1.0)})
            optimizer = resolve_optimizer(self._document, ("groups", name, "server_optimizer"), own)
        return Group(
            name=name,
            strategy=spec.strategy,
            every=spec.every if spec.strategy == "fedavg" else 1,
            servers=servers,
            sync=sync,
            staleness=(DEFAULT_STALENESS if spec.staleness is None else spec.staleness) if sync == "ssp" else 0,
            fraction=spec.fraction or 1.0,
            proximal=spec.proximal or 0.0,
            server_optimizer=optimizer,
            stragglers=Stragglers(**spec.stragglers.model_dump()) if spec.stragglers else None,
            microbatches=spec.microbatches,
            tiles=bool(spec.tiles),
            has_default_every=spec.strategy == "fedavg" and "every" not in spec.model_fields_set,
        )

    def _check_keys(self, path: KeyPath, spec: GroupSpec, group: Group) -> None:
        report = self._document.report
        for key, strategies in _ONLY_FOR.items():
            if getattr(spec, key) not in (None, False) and spec.strategy not in strategies:
                report((*path, key), f"this is for {' and '.join(strategies)}, not {spec.strategy}", "remove it")
        unused = [] if spec.strategy == "fedavg" else ["every"]
        unused += [] if group.servers else ["server", "server_name"]
        for key in (each for each in unused if each in spec.model_fields_set):
            self._document.note((*path, key), f"{spec.strategy} has no use for `{key}`, so it does nothing")
        if spec.staleness is not None and group.sync != "ssp":
            report((*path, "staleness"), f"{group.sync} has no staleness bound", "remove it, or use `sync: ssp`")
        if group.stragglers and group.sync == "ssp":
            report((*path, "stragglers"), "ssp waits for the slowest, by its bound", "use bsp or async with stragglers")
        if group.stragglers and group.stragglers.drop > group.stragglers.max_missing:
            report((*path, "stragglers"), "more would be dropped than may be missing", "raise `max_missing`")
        if (own := group.server_optimizer) and (own.searches or own.schedule):
            report(
                (*path, "server_optimizer"), "a server has no batches to search on or count", "use plain sgd or adam"
            )
        if group.is_direct and not self._is_trusted:
            cause = f"{group.strategy} links its members directly, and nothing on those links is encrypted"
            report((*path, "strategy"), cause, "say `network: trusted` if that is safe, or use parameter_server")

    def _check_members(self, path: KeyPath, group: Group, members: list[Worker]) -> None:
        report, first = self._document.report, members[0]
        for member in members:
            if member.group:
                report(
                    (*path, "members"), f"{member.name} is already in the group {member.group.name}", "keep it in one"
                )
            elif _likeness(member.model, group) != _likeness(first.model, group):
                cause = f"{first.name} has the model {first.model.name}, but {member.name} has {member.model.name}"
                alike = {"ensemble": "kind of output", "fedavg": "layers and task"}.get(group.strategy, "settings")
                report((*path, "members"), cause, f"give all members models with the same {alike}")
        model = first.model
        if group.votes and model.predicts == codes.INPUTS and not model.detector:
            report((*path, "strategy"), "autoencoders give nothing to vote on", "use fedavg, or no group")
        if group.is_direct and not model.has_module:
            report((*path, "strategy"), f"{model.name} is a task without layers", "use parameter_server")
        for key in ("proximal", "server_optimizer") if group.strategy == "fedavg" and not model.has_module else ():
            if getattr(group, key):
                cause = f"{model.name} is a task without layers, and this does not act on a task's matrices"
                report((*path, key), cause, "remove it")
        for place in {("models", member.model.name, "optimizer"): member.model.optimizer for member in members}.items():
            check_optimizer(self._document, *place, group)
        weighted = sum(bool(layer.parameters) for layer in model.layers)
        if group.strategy == "pipeline" and model.foreign and model.foreign.torchscript:
            report((*path, "strategy"), "a TorchScript file cannot be cut into stages", "use `factory` or `layers`")
        elif group.strategy == "pipeline" and model.layers and weighted < len(members):
            cause = f"{model.name} has {weighted} layers with weights, too few for {len(members)} stages"
            report((*path, "members"), cause, "use fewer members, or a deeper model")
        elif group.microbatches and group.microbatches < len(members):
            report((*path, "microbatches"), f"{len(members)} stages need as many micro-batches", "raise it")


def check_optimizer(document: Document, path: KeyPath, optimizer: Optimizer, group: Group) -> None:
    if optimizer.searches and (group.strategy not in ("fedavg", "ensemble") or group.proximal):
        what = "FedProx" if group.proximal else group.strategy
        cause = f"{optimizer.type} searches on one worker's batch, which {what} in {group.name} does not allow"
        document.report(path, cause, "use sgd or adam, or plain fedavg")


def _likeness(model: Model, group: Group) -> object:
    """What members must have in common. A task's configuration may always differ."""
    task = model.task and model.task.reference
    if group.votes:  # the data, which all must fit, settles the rest
        return model.predicts if model.predicts in (codes.INPUTS, codes.TOKENS) else None, bool(model.detector)
    if group.strategy == "fedavg":
        return model.layers, model.foreign, model.init, model.detector, task
    return replace(model, name="", task=None), task
