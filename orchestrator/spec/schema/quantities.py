"""Numbers with units. A bare number would be a guess, so only zero may go without one."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from orchestrator.spec.schema.fields import mistake

_POWERS = {"k": 1, "m": 2, "g": 3}
BYTES = {prefix + rest: 1024**power for prefix, power in _POWERS.items() for rest in ("", "b", "i", "ib")}
BITS_PER_SECOND = {
    prefix + rest: 1000**power for prefix, power in ({"": 0} | _POWERS).items() for rest in ("bit", "bit/s", "bps")
}
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1}
PERCENT = {"%": 1}


def parse_quantity(value: Any, units: dict[str, Any], low: float, high: float, examples: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?|\.\d+)\s*(\S*)\s*", str(value), re.ASCII)
    # MBps is bytes to people, while mbps is bits to people and bytes to tc.
    if not match or "Bps" in match[2] or (match[2].lower() not in units and (match[2] or float(match[1]))):
        raise mistake(f"'{value}' is not a number with a known unit", f"write it as in {examples}")
    amount = float(match[1]) * float(units.get(match[2].lower(), 1))
    if not low <= amount <= high:
        raise mistake(f"'{value}' is out of range", f"stay between {examples.replace(' or ', ' and ')}")
    return amount


_TEXT = WithJsonSchema({"type": "string"})
Memory = Annotated[int, BeforeValidator(lambda v: round(parse_quantity(v, BYTES, 2**25, 2**40, "32M or 1024G"))), _TEXT]
Rate = Annotated[
    int, BeforeValidator(lambda v: round(parse_quantity(v, BITS_PER_SECOND, 256e3, 1e10, "256kbit or 10Gbit"))), _TEXT
]
Delay = Annotated[float, BeforeValidator(lambda v: parse_quantity(v, SECONDS, 0, 1, "0ms or 1000ms")), _TEXT]
Loss = Annotated[float, BeforeValidator(lambda v: parse_quantity(v, PERCENT, 0, 100, "0% or 100%")), _TEXT]
