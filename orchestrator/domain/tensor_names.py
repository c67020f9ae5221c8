"""The names that a generated module gives its tensors. Weights files hold them, so they never change."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

BODY = "body."  # the layers whose output the loss looks at
HEAD = "head."  # the layers that finish that output
OWN_MODULE = f"{BODY}net."  # the user's own module, from a factory or a TorchScript file
MATRICES = "matrices."  # a task's, beside the module's own tensors

SCALE = f"{BODY}scale."
SCALE_OFFSET, SCALE_SPREAD = f"{SCALE}offset", f"{SCALE}spread"
UNSCALE_OFFSET, UNSCALE_SPREAD = f"{HEAD}unscale.offset", f"{HEAD}unscale.spread"
BOUND_LOW, BOUND_HIGH = f"{HEAD}bound.low", f"{HEAD}bound.high"

# Buffers under these prefixes are measured on the training rows, and training leaves them alone.
FITTED = (SCALE, HEAD)

_NAMES_AT_EACH_END = 30


def short_name(name: str) -> str:
    """As the user's own module names it, or the generated one's body."""
    return name.removeprefix(OWN_MODULE if name.startswith(OWN_MODULE) else BODY)


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(short_name(name), pattern)


def listed_names(names: Iterable[str]) -> str:
    """Where there are many, the last are as likely to be meant as the first."""
    short = [short_name(name) for name in names]
    if (more := len(short) - 2 * _NAMES_AT_EACH_END) > 1:
        short[_NAMES_AT_EACH_END:-_NAMES_AT_EACH_END] = [f"({more:,} more)"]
    return ", ".join(short)
