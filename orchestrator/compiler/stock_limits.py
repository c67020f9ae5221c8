"""What stock Nerlnet cannot do is refused by name. What it does differently gets a note."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.domain import codes
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.layers import Layer, same_padding
from orchestrator.domain.model import Model, Optimizer
from orchestrator.domain.topology import Group
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import KeyPath

Limit = tuple[KeyPath, str]  # the key, and what stock cannot do
_FIXED_RATES = {"adam": 0.001, "sgd": 0.01}


def check_stock_limits(cluster: Cluster, experiment: Experiment | None) -> None:
    models = dict.fromkeys(worker.model for worker in cluster.workers().values())
    limits = [*_entities(cluster), *(limit for model in models for limit in _model(cluster, model))]
    limits += _experiment(cluster, experiment) if experiment else []
    for path, what in limits:
        cluster.document.report(path, f"stock Nerlnet cannot {what}", "change that, or use `playbook: native`")


def _entities(cluster: Cluster) -> Iterator[Limit]:
    if not cluster.workers():
        yield ("clients",), "run without a client and a worker"
    addresses = Counter(device.ipv4 for device in cluster.devices.values() if device.ipv4)
    for name, device in cluster.devices.items():
        if addresses[device.ipv4 or ""] > 1:
            yield ("devices", name), f"tell devices apart that share {device.ipv4}"
        if device.bind not in (None, device.ipv4, "0.0.0.0"):
            yield ("devices", name, "bind"), "be dialled at an address that the device does not have"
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
    path, optimizer = ("models", model.name), model.optimizer
    usual = replace(Optimizer.of(optimizer.type), lr=optimizer.lr)
    if model.task or cluster.written_models[model.name].weights:
        yield (*path, "task" if model.task else "weights"), "run a Python task" if model.task else "start from weights"
    if model.foreign:
        if model.foreign.factory:
            yield (*path, "factory"), "call a Python factory"
        adam = replace(Optimizer.of("adam"), lr=optimizer.lr)
        sgd = replace(Optimizer.of("sgd"), lr=optimizer.lr, momentum=0.9)
        if optimizer not in (adam, sgd):
            yield (*path, "optimizer"), "train TorchScript with anything but plain adam, or sgd with momentum 0.9"
        if model.loss.type != "mse" or model.l1 or model.l2 or model.epochs_per_batch > 1:
            yield (*path, "loss"), "train TorchScript with anything but one step of plain mse on each batch"
        return
    for index, layer in enumerate(model.layers):
        if what := _layer(layer):
            yield (*path, "layers"), f"{what} (layer {index + 1})"
    if optimizer.type == "adamw" or optimizer != usual:
        yield (*path, "optimizer"), "run adamw" if optimizer.type == "adamw" else "take an optimizer's arguments"
    if model.l1 and model.l2:
        yield (*path, "l1"), "apply both L1 and L2"
    if model.loss.p not in (None, codes.MINKOWSKI_EXPONENT) or model.init not in (None, "default"):
        yield (*path, "init" if model.init else "loss"), "choose its first weights, or Minkowski's exponent"
    if optimizer.lr != _FIXED_RATES.get(optimizer.type, optimizer.lr):
        cluster.document.note((*path, "optimizer"), f"stock ignores lr, and uses {_FIXED_RATES[optimizer.type]}")
    if model.l1 or model.l2:
        cluster.document.note(
            (*path, "l2" if model.l2 else "l1"), "stock is told the kind of penalty, not its strength"
        )
    if any(layer.type == "conv" for layer in model.layers):
        cluster.document.note((*path, "layers"), "on conv layers stock runs the next activation, such as ELU for ReLU")


def _layer(layer: Layer) -> str | None:
    if layer.is_recurrent or layer.type == "embedding":
        return f"build {layer.type} layers"
    if layer.type == "conv" and layer.function == "hard_sigmoid":
        return "put hard_sigmoid on a conv layer"
    if (
        layer.kernel
        and layer.stride
        and layer.padding not in ((0, 0), same_padding(layer.input, layer.kernel, layer.stride))
    ):
        return "pad by a number of its user's choosing"
    if layer.type == "probabilistic" and layer.output == (1,):
        return "build a probabilistic layer with one output"
    return "apply bounds" if layer.function == "bounding" else None


def _experiment(cluster: Cluster, experiment: Experiment) -> Iterator[Limit]:
    workers, epochs = cluster.workers(), dict[str, int]()
    for index, (draft, phase) in enumerate(zip(cluster.phases, experiment.phases, strict=True)):
        for key in (
            "rounds",
            "data",
            "loss",
            "optimizer",
            "end",
            "validation",
            "validation_rows",
            "validation_data",
            "checkpoint",
        ):
            if getattr(draft.spec, key):
                yield (*draft.path, key), f"give a phase its own `{key}`"
        if any(stream.shares for stream in phase.streams):
            yield (*draft.path, "split"), "skew the rows of one source among its workers"
        elif phase.data.skew and experiment.data.skew != phase.data.skew:
            yield (*draft.path, "split"), "split the rows in another way than the first phase does"
        streamed = {name for stream in phase.streams for name in stream.workers}
        served = streamed | {server for name in streamed if (group := workers[name].group) for server in group.servers}
        for client in (each for each in cluster.entities.values() if each.kind == "client"):
            if (phase.trains or not index) and not any(worker.name in served for worker in client.workers):
                yield draft.path, f"end this phase, in which the client {client.name} gets no stream"
        for place, stream in zip((each.path for each in draft.streams), phase.streams, strict=True):
            batches, rest = divmod(stream.stop - stream.start, experiment.batch_size)
            if not batches:
                yield place, "stream less than one batch"
            elif rest:
                cluster.document.note(place, f"stock sends only whole batches, so it leaves out the last {rest} rows")
            if phase.trains and epochs.setdefault(stream.source, stream.epochs) != stream.epochs:
                yield (*draft.path, "epochs"), f"give {stream.source} different epochs in different phases"
            members = [workers[name] for name in stream.workers]
            if phase.trains and experiment.data.label_names and any(each.model.detector for each in members):
                yield place, "train an ae_classifier on data that has a label column"
            if "_" not in stream.source and any(each.group and each.group.tiles for each in members):
                yield place, f"report on tiles from a source whose name has no suffix, as {stream.source}_0 would"
