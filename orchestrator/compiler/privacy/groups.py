"""The settings and the models of private groups."""

from pathlib import Path

from orchestrator.compiler.privacy.start import charges_in, tensor_names_in
from orchestrator.domain import tensor_names
from orchestrator.domain.layers import shape_text
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Group
from orchestrator.spec.cluster import Cluster

# For each layer that may be fitted to the rows: one of its tensors, and how to write it so that it is not.
_FITTED_LAYERS = {
    "scaling": (tensor_names.SCALE_SPREAD, "write the first layer as {{type: scaling, {size}, bounds: [0, 255]}}"),
    "unscaling": (tensor_names.UNSCALE_SPREAD, "end the layers with {{type: unscaling, bounds: [0, 100]}}"),
    "bounding": (tensor_names.BOUND_HIGH, "write that layer as {{type: bounding, bounds: [0, 100]}}"),
}


def check_group(cluster: Cluster, group: Group, weights: Path | None) -> None:
    """`weights` are those that it starts from. Mistakes are added to the cluster's."""
    _check_keys(cluster, group)
    members = [worker for worker in cluster.workers().values() if worker.group == group]
    _note_delta(cluster, group, group.participants or sum(not member.is_server for member in members))
    models = list(dict.fromkeys(member.model for member in members))
    loaded = tensor_names_in(weights) if weights else None
    for model in models:
        _check_model(cluster, group, model, loaded)
    if weights and not charges_in(weights):
        text = f"{group.name} starts from weights that were not trained with `privacy`, so they are taken to be public"
        cluster.document.note(("groups", group.name, "privacy"), f"{text}. Epsilon does not cover the rows behind them")


def _check_keys(cluster: Cluster, group: Group) -> None:
    causes = {
        "aggregate": group.aggregate and "the noise of `privacy` hides a participant only in a sum",
        "personal": group.personal and "personal tensors are trained and saved without the noise of `privacy`",
        "stragglers": group.stragglers and "with this, one participant's rows decide whether others' updates count",
        "compression": group.compression
        and "it carries part of an update into later rounds, past the `clip` of `privacy`",
    }
    for key, cause in causes.items():
        if cause:
            cluster.document.report(("groups", group.name, key), cause, "remove it, or remove `privacy`")


def _note_delta(cluster: Cluster, group: Group, participants: int) -> None:
    assert group.privacy
    delta, share_of_one = group.privacy.delta, 1 / max(1, participants)
    if delta >= share_of_one:
        text = f"among {participants:,} participants, a delta of {delta:g} allows one to be given away whole"
        cluster.document.note(("groups", group.name, "privacy"), f"{text}. Set `delta` well below {share_of_one:.2g}")


def _check_model(cluster: Cluster, group: Group, model: Model, loaded: set[str] | None) -> None:
    """`loaded` are the names of the tensors that come with its first weights."""
    report, path = cluster.document.report, ("models", model.name)
    unprotected = f"which the `privacy` of {group.name} does not protect"
    if not model.has_module:
        cause = f"{model.name} is a task without layers, and `privacy` does not act on a task's matrices"
        report(("groups", group.name, "privacy"), cause, "give it layers or a `factory`")
    if model.detector:
        cause = f"an ae_classifier saves running statistics of the training rows, {unprotected}"
        report((*path, "type"), cause, "use autoencoder")
    for kind, (tensor, fix) in _FITTED_LAYERS.items():
        layer = model.fitted_layer(kind)
        # Weights that are not here yet are looked at when the run starts.
        is_loaded = cluster.written_models[model.name].weights if loaded is None else tensor in loaded
        if layer and not is_loaded:
            size = f"size: {layer.input[0]}" if len(layer.input) == 1 else f"input: {shape_text(layer.input)}"
            cause = f"its {kind} layer would save statistics of the training rows, {unprotected}"
            fix = f"{fix.format(size=size)}, with a range that you know beforehand, or use `type: nn` without it"
            report((*path, "layers"), cause, fix)
