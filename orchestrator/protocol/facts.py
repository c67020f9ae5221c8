"""What a device says of itself, whatever cluster it is asked about."""

from typing import TypedDict


class Facts(TypedDict):
    python: list[int]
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
