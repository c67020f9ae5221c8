"""What stock Nerlnet cannot do is refused by name. What it does differently gets a note."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.experiment import Experiment, Phase
from orchestrator.domain.layers import Layer, same_padding
from orchestrator.domain.model import Model, Optimizer
from orchestrator.domain.topology import Group, Worker
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.experiment import TRAINING_KEYS

Limit = tuple[KeyPath, str]  # the key, and what stock cannot do
_FIXED_RATES = {"adam": 0.001, "sgd": 0.01}


def check_stock_limits(cluster: Cluster, experiment: Experiment | None) -> None:
    models = dict.fromkeys(worker.model for worker in cluster.workers().values())
    limits = [*_devices(cluster), *_entities(cluster), *_groups(cluster)]
    for model in models:
        limits += _model(cluster, model)
    if experiment:
        limits += _experiment(cluster, experiment)
    for path, what in limits:
        cluster.document.report(path, f"stock Nerlnet cannot {what}", "change that, or use `playbook: native`")


def _devices(cluster: Cluster) -> Iterator[Limit]:
    addresses = Counter(device.ipv4 for device in cluster.devices.values() if device.ipv4)
    for name, device in cluster.devices.items():
        if device.ipv4 and addresses[device.ipv4] > 1:
            yield ("devices", name), f"tell devices apart that share {device.ipv4}"
        if device.bind not in (None, device.ipv4, "0.0.0.0"):
            yield ("devices", name, "bind"), "be dialled at an address that the device does not have"


def _entities(cluster: Cluster) -> Iterator[Limit]:
    if not cluster.workers():
        yield ("clients",), "run without a client and a worker"
    for name, entity in cluster.entities.items():
        origin = cluster.origins[name]
        if entity.kind in ("source", "client", "main_server") and len(entity.routers) > 1:
            yield (*origin, "router"), "fail over between routers"
        if entity.frequency and not entity.frequency.is_integer():
            yield (*origin, "frequency"), "send at a frequency that is not a whole number"
        if entity.file:
            yield (*origin, "file"), "read a file on a source's own device"
        if entity.cuda:
            yield (*origin, "cuda"), "train on a GPU"


def _groups(cluster: Cluster) -> Iterator[Limit]:
    for group in dict.fromkeys(worker.group for worker in cluster.workers().values() if worker.group):
        # Whatever else a group may set, now or later, stock lacks.
        plain = Group(group.name, group.strategy, group.every, group.servers, tiles=group.tiles)
        if not group.traits.is_in_stock:
            yield ("groups", group.name, "strategy"), f"do {group.strategy}"
        elif replace(group, has_default_every=False) != plain:
            yield ("groups", group.name), "do more than plain averaging over all members"
        elif group.votes and not group.tiles:
            yield ("groups", group.name, "strategy"), "put predictions to a vote, except those of `tiles`"


def _model(cluster: Cluster, model: Model) -> Iterator[Limit]:
    path = ("models", model.name)
    if model.task:
        yield (*path, "task"), "run a Python task"
    elif cluster.written_models[model.name].weights:
        yield (*path, "weights"), "start from weights"
    if model.foreign:
        yield from _foreign_model(model, path)
    else:
        yield from _layered_model(model, path)
        _note_differences(cluster, model, path)


def _foreign_model(model: Model, path: KeyPath) -> Iterator[Limit]:
    if model.foreign and model.foreign.factory:
        yield (*path, "factory"), "call a Python factory"
    adam = replace(Optimizer.of("adam"), lr=model.optimizer.lr)
    sgd = replace(Optimizer.of("sgd"), lr=model.optimizer.lr, momentum=0.9)
    if model.optimizer not in (adam, sgd):
        yield (*path, "optimizer"), "train TorchScript with anything but plain adam, or sgd with momentum 0.9"
    if model.loss.type != "mse" or model.l1 or model.l2 or model.epochs_per_batch > 1:
        yield (*path, "loss"), "train TorchScript with anything but one step of plain mse on each batch"


def _layered_model(model: Model, path: KeyPath) -> Iterator[Limit]:
    for index, layer in enumerate(model.layers):
        if what := _layer(layer):
            yield (*path, "layers"), f"{what} (layer {index + 1})"
    optimizer = model.optimizer
    if optimizer.type == "adamw" or optimizer.type in codes.TORCH_OPTIMIZERS:
        yield (*path, "optimizer"), f"run {optimizer.type}"
    elif optimizer != replace(Optimizer.of(optimizer.type), lr=optimizer.lr):
        yield (*path, "optimizer"), "take an optimizer's arguments"
    if model.l1 and model.l2:
        yield (*path, "l1"), "apply both L1 and L2"
    if model.init not in (None, "default"):
        yield (*path, "init"), "choose its first weights"
    if model.loss.is_own:
        yield (*path, "loss"), "call a Python loss"
    if model.loss.p not in (None, codes.MINKOWSKI_EXPONENT):
        yield (*path, "loss"), "choose Minkowski's exponent"


def _note_differences(cluster: Cluster, model: Model, path: KeyPath) -> None:
    fixed_rate = _FIXED_RATES.get(model.optimizer.type)
    if fixed_rate and model.optimizer.lr != fixed_rate:
        cluster.document.note((*path, "optimizer"), f"stock ignores lr, and uses {fixed_rate}")
    if model.l1 or model.l2:
        key = "l2" if model.l2 else "l1"
        cluster.document.note((*path, key), "stock is told the kind of penalty, not its strength")
    if any(layer.type == "conv" for layer in model.layers):
        cluster.document.note((*path, "layers"), "on conv layers stock runs the next activation, such as ELU for ReLU")


def _layer(layer: Layer) -> str | None:
    if layer.is_recurrent or layer.type == "embedding":
        return f"build {layer.type} layers"
    if layer.type == "conv" and layer.function == "hard_sigmoid":
        return "put hard_sigmoid on a conv layer"
    if layer.kernel and layer.stride:
        paddings = ((0, 0), same_padding(layer.input, layer.kernel, layer.stride))
        if layer.padding not in paddings:
            return "pad by a number of its user's choosing"
    if layer.type == "probabilistic" and layer.output == (1,):
        return "build a probabilistic layer with one output"
    return "apply bounds" if layer.function == "bounding" or layer.bounds else None


def _experiment(cluster: Cluster, experiment: Experiment) -> Iterator[Limit]:
    workers = cluster.workers()
    first_epochs: dict[str, int] = {}  # of each source
    for index, (draft, phase) in enumerate(zip(cluster.phases, experiment.phases, strict=True)):
        for key in ("data", "loss", *TRAINING_KEYS):
            if getattr(draft.spec, key):
                yield (*draft.path, key), f"give a phase its own `{key}`"
        if any(stream.shares for stream in phase.streams):
            yield (*draft.path, "split"), "skew the rows of one source among its workers"
        elif phase.data.split and experiment.data.split != phase.data.split:
            yield (*draft.path, "split"), "split the rows in another way than the first phase does"
        if phase.trains or index == 0:
            for client in _idle_clients(cluster, phase, workers):
                yield draft.path, f"end this phase, in which the client {client} gets no stream"
        for stream in phase.streams:
            if phase.trains and first_epochs.setdefault(stream.source, stream.epochs) != stream.epochs:
                yield (*draft.path, "epochs"), f"give {stream.source} different epochs in different phases"
        yield from _streams(cluster, experiment, draft, phase, workers)


def _idle_clients(cluster: Cluster, phase: Phase, workers: dict[str, Worker]) -> Iterator[str]:
    """Those that have neither a worker with a stream, nor the server of such a worker's group."""
    busy = set()
    for stream in phase.streams:
        for name in stream.workers:
            busy.add(name)
            if group := workers[name].group:
                busy.update(group.servers)
    for entity in cluster.entities.values():
        if entity.kind == "client" and not any(worker.name in busy for worker in entity.workers):
            yield entity.name


def _streams(
    cluster: Cluster, experiment: Experiment, draft: PhaseDraft, phase: Phase, workers: dict[str, Worker]
) -> Iterator[Limit]:
    for written, stream in zip(draft.streams, phase.streams, strict=True):
        place = written.path
        batches, rest = divmod(stream.stop - stream.start, experiment.batch_size)
        if not batches:
            yield place, "stream less than one batch"
        elif rest:
            cluster.document.note(place, f"stock sends only whole batches, so it leaves out the last {rest} rows")
        members = [workers[name] for name in stream.workers]
        if phase.trains and experiment.data.label_names and any(each.model.detector for each in members):
            yield place, "train an ae_classifier on data that has a label column"
        if "_" not in stream.source and any(each.group and each.group.tiles for each in members):
            yield place, f"report on tiles from a source whose name has no suffix, as {stream.source}_0 would"
