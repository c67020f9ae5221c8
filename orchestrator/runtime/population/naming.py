"""An error says whose round it was."""

import contextlib
from collections.abc import Iterator

from orchestrator.runtime.host import RuntimeFault


@contextlib.contextmanager
def naming(number: int) -> Iterator[None]:
    try:
        yield
    except RuntimeFault as fault:
        fault.args = (f"participant {number}: {fault}",)
        raise
    except Exception as error:
        vars(error).setdefault("__notes__", []).append(f"It was running participant {number}.")
        raise
