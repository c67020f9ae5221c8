"""Put workers into groups, and give each group the servers that it needs."""

import itertools
from dataclasses import replace

from orchestrator import strategies
from orchestrator.domain import codes
from orchestrator.domain.model import Optimizer
from orchestrator.domain.strategy import traits_of
from orchestrator.domain.topology import Group, Worker
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.names import Namespace
from orchestrator.spec.resolve.strategy_settings import LocalTrainingSettings, Settings, settings_of
from orchestrator.spec.schema.group import GroupSpec
from orchestrator.spec.schema.group_keys import AbsenceKeys, CommonKeys


class Groups:
    def __init__(
        self, document: Document, names: Namespace, workers: dict[str, Worker], hosts: dict[str, str], is_trusted: bool
    ) -> None:
        """`workers`, and `hosts` with the client of each, are updated."""
        self._document, self._names = document, names
        self._workers, self._hosts = workers, hosts
        self._is_trusted = is_trusted
        # False once a mistake, already reported, may have kept a worker out of its group.
        self.are_whole = not any(_decides_membership(path) for path in document.dropped)

    def form(self, name: str, spec: GroupSpec) -> list[str]:
        """Returns the members."""
        path, names = ("groups", name), self._names
        problems_before = len(self._document.problems)
        named = names.expand_all(spec.members, (*path, "members"), "worker")
        if len(self._document.problems) > problems_before:
            self.are_whole = False
        members = [self._workers[member] for member in named if member in self._workers]
        clients = names.expand_all(spec.server or [], (*path, "server"), "client")
        if not names.define(name, "group", path, [""]) or not members:
            self.are_whole = False
            return named
        settings = settings_of(spec.strategy)(self._document, path, spec)
        servers = self._servers(name, settings, len(clients)) if traits_of(spec.strategy).has_servers else []
        group = settings.resolve(Group(name, spec.strategy, every=1, servers=tuple(servers)))
        if group.traits.tolerates_absence:
            group = replace(group, min_members=self._min_members(settings, members))
        self._check_keys(settings, group)
        self._check_members(settings, group, members)
        for rank, member in enumerate(members):
            self._workers[member.name] = replace(member, group=group, rank=rank)
        homes = clients or list(dict.fromkeys(self._hosts[member.name] for member in members))
        for server, client in zip(servers, itertools.cycle(homes), strict=False):
            self._workers[server] = Worker(server, members[0].model, group)
            self._hosts[server] = client
        return named

    def _servers(self, name: str, settings: Settings[CommonKeys], clients: int) -> list[str]:
        count = settings.server_count(clients)
        if clients > count:
            servers = "1 server" if count == 1 else f"{count} servers"
            settings.report("server", f"there are {clients} clients here for {servers}", "name one for each")
        suffixes = [str(number + 1) for number in range(count)] if count > 1 else [""]
        base = settings.keys.server_name or f"{name}_server"
        return self._names.define(base, "group server", ("groups", name), suffixes)

    def _min_members(self, settings: Settings[CommonKeys], members: list[Worker]) -> int | None:
        """None if it takes all."""
        assert isinstance(settings.keys, AbsenceKeys)
        least, model = settings.keys.min_members, members[0].model
        if not least:
            return None
        if least > len(members):
            settings.report("min_members", f"the group has only {len(members)} members", "lower it")
        elif not model.has_module:
            cause = f"{model.name} is a task without layers, and a task's matrices need all members"
            settings.report("min_members", cause, "remove it")
        return least if least < len(members) else None

    def _check_keys(self, settings: Settings[CommonKeys], group: Group) -> None:
        spec = settings.keys
        for key, value in spec:
            if key not in settings.keys_class.model_fields and value is not None and value is not False:
                takers = [name for name in strategies.NAMES if key in settings_of(name).keys_class.model_fields]
                settings.report(key, f"this is for {' and '.join(takers)}, not {group.strategy}", "remove it")
        unused = [] if isinstance(settings, LocalTrainingSettings) else ["every"]
        unused += [] if group.servers else ["server", "server_name"]
        for key in unused:
            if key in spec.model_fields_set:
                text = f"{group.strategy} has no use for `{key}`, so it does nothing"
                self._document.note(("groups", group.name, key), text)
        if group.is_direct and not self._is_trusted:
            cause = f"{group.strategy} links its members directly, and nothing on those links is encrypted"
            settings.report("strategy", cause, "say `network: trusted` if that is safe, or use parameter_server")

    def _check_members(self, settings: Settings[CommonKeys], group: Group, members: list[Worker]) -> None:
        first = members[0]
        for member in members:
            if member.group:
                cause = f"{member.name} is already in the group {member.group.name}"
                settings.report("members", cause, "keep it in one")
            elif settings.likeness(member.model) != settings.likeness(first.model):
                cause = f"{first.name} has the model {first.model.name}, but {member.name} has {member.model.name}"
                settings.report("members", cause, f"give all members models with the same {settings.must_be_alike}")
        if group.is_direct and not first.model.has_module:
            settings.report("strategy", f"{first.model.name} is a task without layers", "use parameter_server")
        for model in dict.fromkeys(member.model for member in members):
            check_optimizer(self._document, ("models", model.name, "optimizer"), model.optimizer, group)
        settings.check_members(group, first.model, len(members))


def _decides_membership(path: KeyPath) -> bool:
    match path:
        case ("groups",) | ("groups", _) | ("groups", _, "members", *_):
            return True
    return False


def check_optimizer(document: Document, path: KeyPath, optimizer: Optimizer, group: Group) -> None:
    if optimizer.searches and (not group.traits.takes_local_steps or group.proximal):
        what = "FedProx" if group.proximal else group.strategy
        cause = f"{optimizer.type} searches on one worker's batch, which {what} in {group.name} does not allow"
        document.report(path, cause, "use sgd or adam, or plain fedavg")
    for each in (optimizer, *optimizer.groups):
        if codes.OPTIMIZERS[each.type].needs_shapes and len(group.servers) > 1:
            cause = f"{each.type} needs whole tensors, and the shards of {group.name} each hold a part"
            document.report(path, cause, "use one shard, or another optimizer")
