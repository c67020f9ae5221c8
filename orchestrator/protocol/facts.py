"""What a device says of itself, whatever cluster it is asked about."""

from typing import TypedDict


class _Rare(TypedDict, total=False):
    is_free_threaded: bool  # such a Python has wheels of its own


class Facts(_Rare):
    python: list[int]
    executable: str
    python_problem: str | None  # why this is not the Python that the spec names
    system: str
    machine: str
    kernel: str
    bits: int
    glibc: list[int] | None
    free_bytes: int
    memory: int
    has_systemd: bool
    has_gpu: bool
    clock: float
    ssh_address: str | None  # the address at which this login reached the device
