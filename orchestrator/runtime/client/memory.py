"""Gives back the memory of a worker's past phases.

A phase's model, optimizer and hooks refer to each other, so only the cycle collector frees them. It goes by the number
of objects and not by their size, and would let dozens of models pile up before it ran.
"""

import ctypes
import gc
import mmap
from pathlib import Path

import torch

TOLERATED_BYTES = 16 << 20
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


class MemoryKeeper:
    def __init__(self) -> None:
        self._has_garbage = False
        self._resident = _resident_bytes()

    def before_phase(self) -> None:
        """Phases that follow each other leave no idle time. Small ones are spared the cost of a collection."""
        if self._has_garbage and self._has_grown():
            gc.collect()
        self._has_garbage = True

    def when_idle(self) -> None:
        self._has_garbage = False
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        if _malloc_trim:
            _malloc_trim(0)
        self._resident = _resident_bytes()

    def _has_grown(self) -> bool:
        now = _resident_bytes()
        if now is None or self._resident is None or torch.cuda.is_initialized():
            return True  # there is no telling
        return now - self._resident > TOLERATED_BYTES


def _resident_bytes() -> int | None:
    """Without the pages of files, such as those of PyTorch's code."""
    try:
        _, resident, of_files, *_ = Path("/proc/self/statm").read_text().split()
    except OSError:
        return None
    return (int(resident) - int(of_files)) * mmap.PAGESIZE
