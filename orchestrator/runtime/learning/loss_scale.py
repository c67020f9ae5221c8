"""By how much a task's `GradScaler` has enlarged its loss. A penalty that is added to a gradient must grow as much."""

import functools
import threading
from typing import Any

from torch.amp import GradScaler

_scaling = threading.local()


class LossScale:
    """Make it on the task's thread. It may be read on another, since CUDA's backward passes have their own."""

    def __init__(self) -> None:
        self.factor = 1.0
        self.watch_this_thread()
        _watch_scalers()

    def watch_this_thread(self) -> None:
        _scaling.watcher = self


@functools.cache
def _watch_scalers() -> None:
    """PyTorch has no hook for this, and nothing leads from a parameter to the scaler."""
    scale = GradScaler.scale

    @functools.wraps(scale)
    def watched(scaler: GradScaler, outputs: Any) -> Any:
        if watcher := getattr(_scaling, "watcher", None):
            watcher.factor = scaler.get_scale()
        return scale(scaler, outputs)

    GradScaler.scale = watched  # type: ignore[method-assign, assignment]
