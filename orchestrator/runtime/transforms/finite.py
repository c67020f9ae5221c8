"""Each member checks what it sends, so that the error names it and nothing of it reaches the others."""

from collections.abc import Callable

from orchestrator.runtime.learning.shared_weights import PACKED, is_finite
from orchestrator.runtime.transforms.update import Update


class RequireFinite:
    def __init__(self, divergence: Callable[[str], Exception]) -> None:
        self._divergence = divergence

    def __call__(self, update: Update) -> Update:
        for name, tensor in (*update.gradients.items(), *update.changes.items()):
            if not is_finite(tensor):
                which = "" if name == PACKED else f" to {name}"
                raise self._divergence(f"its update{which} is not finite, so it was not applied")
        return update
