"""The generated model and the user's task, as a worker loads them."""

import pkgutil
import runpy
import sys
from collections.abc import Callable

from torch import nn

from orchestrator.domain.model import Model
from orchestrator.protocol.filenames import CODE_FOLDER, model_file
from orchestrator.runtime.host import Host, RuntimeFault


class UserCode:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._module_classes: dict[Model, Callable[[], nn.Module]] = {}
        sys.path.insert(0, str(host.release / CODE_FOLDER))

    def module_class(self, model: Model) -> Callable[[], nn.Module]:
        """`model` is the one in the run's documents, before any phase has adapted it."""
        if model not in self._module_classes:
            self._require_current(model)
            self._module_classes[model] = runpy.run_path(str(self._host.release / model_file(model.name)))["Model"]
        return self._module_classes[model]

    def task_class(self, model: Model) -> type | None:
        if not model.task:
            return None
        found = pkgutil.resolve_name(model.task.reference)
        if not isinstance(found, type):
            raise RuntimeFault(f"models.{model.name}.task is not a class. Name one.")
        return found

    def _require_current(self, model: Model) -> None:
        """A device that `run` could not reach still has the files of an earlier run's model."""
        if all(worker.model != model for worker in self._host.entity.workers):
            device = self._host.entity.device
            raise RuntimeFault(
                f"{device} has an older {model.name} than this run, since `run` could not log in to it. "
                f"Run again once it can, or with --without {device}."
            )
