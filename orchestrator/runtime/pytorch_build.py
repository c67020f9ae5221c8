"""What a device's own PyTorch must be able to do. The build that deploy ships can do all of it."""

import re
import sys

import torch

from orchestrator.domain.strategy import traits_of
from orchestrator.runtime.host import RuntimeFault

OLDEST = (2, 4)  # the first with the fused Adam for the CPU
OLDEST_FOR_DIRECT_LINKS = (2, 7)
OLDEST_FOR_STAGES = (2, 13)  # PyTorch's pipelines still change with each release. Under 2.7 ours hang.


def require_usable() -> None:
    _require_version(OLDEST, "a worker", "Install a newer one, or name another interpreter with the key `python`.")
    try:
        torch.zeros(1).numpy()
    except RuntimeError:
        raise RuntimeFault(
            f"{_installed()}, which cannot use the NumPy there. Install one that suits it; older builds need numpy<2."
        ) from None


def require_distributed(strategy: str) -> None:
    fix = "Install another build, or use a strategy with a server, such as fedavg."
    if not torch.distributed.is_available():
        raise RuntimeFault(
            f"{strategy} needs torch.distributed, and {_installed()}, which was built without it, as NVIDIA's "
            f"builds for Jetson are. {fix}"
        )
    _require_version(OLDEST_FOR_STAGES if traits_of(strategy).is_staged else OLDEST_FOR_DIRECT_LINKS, strategy, fix)


def _require_version(oldest: tuple[int, int], purpose: str, fix: str) -> None:
    # Only the numbers count, since NVIDIA calls its builds pre-releases, as in 2.4.0a0+nv24.7.
    found = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if found < oldest:
        raise RuntimeFault(f"{purpose} needs PyTorch {oldest[0]}.{oldest[1]} or newer, and {_installed()}. {fix}")


def _installed() -> str:
    return f"{sys.executable} has PyTorch {torch.__version__}"
