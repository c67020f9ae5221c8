"""What a strategy's settings.py provides: its keys in a spec, and their checks."""

import importlib
from dataclasses import replace
from typing import Generic, TypeVar

from orchestrator.domain.compression import Compression
from orchestrator.domain.model import Model
from orchestrator.domain.topology import Group, Stragglers
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.training import resolve_optimizer
from orchestrator.spec.schema.group_keys import CommonKeys, CompressionSpec, LocalTrainingKeys, StragglerSpec

K = TypeVar("K", bound=CommonKeys, covariant=True)


class Settings(Generic[K]):
    keys_class: type[CommonKeys] = CommonKeys
    must_be_alike = "settings"  # what `likeness` compares, for messages

    def __init__(self, document: Document, path: KeyPath, keys: K) -> None:
        self._document, self._path, self.keys = document, path, keys

    def server_count(self, clients: int) -> int:
        """For a strategy with servers. `clients` are named to host them."""
        return 1

    def resolve(self, group: Group) -> Group:
        """`group` has the common settings."""
        return group

    def likeness(self, model: Model) -> object:
        """What members must have in common. A task's configuration may always differ."""
        return replace(model, name="", task=None), model.task and model.task.reference

    def check_members(self, group: Group, model: Model, count: int) -> None:
        """`model` is the first member's."""
        for_weights = {
            "proximal": group.proximal,
            "server_optimizer": group.server_optimizer,
            "local_epochs": group.local_epochs,
            "personal": group.personal,
            "compression": group.compression,
        }
        for key, value in for_weights.items():
            if value and not model.has_module:
                cause = f"{model.name} is a task without layers, and this does not act on a task's matrices"
                self.report(key, cause, "remove it")

    def report(self, key: str, cause: str, fix: str) -> None:
        self._document.report((*self._path, key), cause, fix)

    def resolve_stragglers(self, spec: StragglerSpec | None) -> Stragglers | None:
        if spec and spec.drop > spec.max_missing:
            self.report("stragglers", "more would be dropped than may be missing", "raise `max_missing`")
        return Stragglers(spec.drop, spec.max_missing, spec.warmup, spec.window) if spec else None

    def resolve_compression(self, spec: CompressionSpec | None) -> Compression | None:
        if not spec or self._document.damaged(*self._path, "compression"):
            return None
        if spec.type == "top_k" and not spec.top_k:
            self.report("compression", "top_k needs the share that is sent", "write {top_k: 0.02}, or int8 or float16")
        elif spec.type != "top_k" and spec.top_k:
            self.report("compression", f"it has both {spec.type} and top_k", "keep one of the two")
        return None if spec.type == "none" else Compression(spec.type, spec.top_k or 1.0)


class LocalTrainingSettings(Settings[K]):
    """For strategies whose members train alone for a round, and whose server combines the differences."""

    must_be_alike = "layers and task"

    def resolve(self, group: Group) -> Group:
        keys, optimizer = self.keys, None
        assert isinstance(keys, LocalTrainingKeys)
        has_every = "every" in keys.model_fields_set
        if has_every and keys.local_epochs:
            self.report("local_epochs", "`every` already says how long a round is", "keep one of the two")
        if own := keys.server_optimizer:
            # A step of 1 is the plain mean, so that is where a server's descent starts from.
            usual_rate = {"sgd": 1.0, "gradient_descent": 1.0, "adam": 0.01, "adamw": 0.01}.get(own.type)
            own = own.model_copy(update={"lr": own.lr or usual_rate})
            optimizer = resolve_optimizer(self._document, (*self._path, "server_optimizer"), own)
            if optimizer.searches or optimizer.schedule:
                self.report(
                    "server_optimizer", "a server has no batches to search on or count", "use plain sgd or adam"
                )
        return replace(
            group,
            every=keys.every,
            has_default_every=not has_every,
            local_epochs=keys.local_epochs,
            fraction=keys.fraction or 1.0,
            proximal=keys.proximal or 0.0,
            server_optimizer=optimizer,
        )

    def likeness(self, model: Model) -> object:
        return model.layers, model.foreign, model.init, model.detector, model.task and model.task.reference


def settings_of(strategy: str) -> type[Settings[CommonKeys]]:
    found: type[Settings[CommonKeys]] = importlib.import_module(f"orchestrator.strategies.{strategy}.settings").SETTINGS
    return found
