"""Turn a bare python3 on a device into the agent, with nothing installed there."""

import functools
import marshal
import threading
import zlib
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER

from orchestrator import locations

# It runs as many bytes as its first line says. It has nothing that a login shell treats specially in single quotes.
_READ_AND_RUN = "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
PYTHON_ARGUMENTS = ("-I", "-S", "-c", _READ_AND_RUN, "deploy-agent")
_PACKING = threading.Lock()


def packed_agent() -> bytes:
    """What to send first to a python3 that was started with PYTHON_ARGUMENTS."""
    with _PACKING:  # all connections open at once, and one packing serves them all
        return _pack()


@functools.cache
def _pack() -> bytes:
    loaders = {path.stem: SourceFileLoader(path.stem, str(path)) for path in (locations.PACKAGE / "agent").glob("*.py")}
    sources = {name: loader.get_source(name) for name, loader in loaders.items()}
    loader_source = sources.pop("loader")
    compiled = {name: marshal.dumps(loaders[name].get_code(name)) for name in sources}
    modules = zlib.compress(marshal.dumps((sources, compiled), 4), level=1)
    program = f"{loader_source}\nboot({len(modules)}, {MAGIC_NUMBER!r})".encode()
    return b"%d\n%s%s" % (len(program), program, modules)
