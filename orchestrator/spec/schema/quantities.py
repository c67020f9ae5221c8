"""Numbers with units. A bare number would be a guess, so only zero may go without one."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from orchestrator.spec.schema.fields import mistake

_POWERS = {"k": 1, "m": 2, "g": 3}
BYTES = {prefix + rest: 1024**power for prefix, power in _POWERS.items() for rest in ("", "b", "i", "ib")}
BITS_PER_SECOND = {
    prefix + rest: 1000**power for prefix, power in ({"": 0} | _POWERS).items() for rest in ("bit", "bit/s", "bps")
}
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1}
PERCENT = {"%": 1}


def parse_quantity(value: object, units: Mapping[str, float], low: float, high: float, examples: str) -> float:
    """`examples` spells `low` and `high`, joined by "or"."""
    unreadable = mistake(f"'{value}' is not a number with a known unit", f"write it as in {examples}")
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?|\.\d+)\s*(\S*)\s*", str(value), re.ASCII)
    if not match:
        raise unreadable
    number = float(match[1])
    unit = match[2]
    is_bare_zero = not number and not unit
    # Units are read in any case, so MBps would pass for megabits. People mean megabytes by it.
    if "Bps" in unit or not (unit.lower() in units or is_bare_zero):
        raise unreadable
    amount = number * units.get(unit.lower(), 1)
    if not low <= amount <= high:
        raise mistake(f"'{value}' is out of range", f"stay between {examples.replace(' or ', ' and ')}")
    return amount


def _memory(value: object) -> int:
    return round(parse_quantity(value, BYTES, low=2**25, high=2**40, examples="32M or 1024G"))


def _rate(value: object) -> int:
    return round(parse_quantity(value, BITS_PER_SECOND, low=256e3, high=1e10, examples="256kbit or 10Gbit"))


def _delay(value: object) -> float:
    return parse_quantity(value, SECONDS, low=0, high=1, examples="0ms or 1000ms")


def _packet_loss(value: object) -> float:
    return parse_quantity(value, PERCENT, low=0, high=100, examples="0% or 100%")


_TEXT = WithJsonSchema({"type": "string"})
Memory = Annotated[int, BeforeValidator(_memory), _TEXT]
Rate = Annotated[int, BeforeValidator(_rate), _TEXT]
Delay = Annotated[float, BeforeValidator(_delay), _TEXT]
PacketLoss = Annotated[float, BeforeValidator(_packet_loss), _TEXT]
