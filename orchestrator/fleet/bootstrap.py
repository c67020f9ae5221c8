"""Turn a bare Python on a device into the agent, with nothing installed there."""

import functools
import marshal
import shlex
import threading
import zlib
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER

from orchestrator import locations

# It runs as many bytes as its first line says. It reads none beyond them, since those may be for another Python.
# It has nothing that a login shell treats specially in single quotes.
_READ_AND_RUN = "import io;i=io.BufferedReader(io.FileIO(0,closefd=False),1);exec(i.read(int(i.readline())))"
_PYTHON_OPTIONS = ("-I", "-S", "-X", "utf8", "-c", _READ_AND_RUN, "deploy-agent")
_PYTHON_NAMES = " ".join(["python3", *(f"python3.{minor}" for minor in range(8, 16))])
# The login's own shell may be fish or tcsh, so this is for sh. Its $0 is the Python to try first.
_START_ANY_PYTHON = (
    'exists() { case $1 in /*) [ -f "$1" ] && [ -x "$1" ];; *) command -v "$1" >/dev/null;; esac; }; '
    f'for python in "$0" {_PYTHON_NAMES}; do exists "$python" && exec "$python" "$@"; done; '
    'echo "$0: command not found" >&2; exit 127'
)
_PACKING = threading.Lock()


@dataclass(frozen=True)
class Launch:
    """How a device's agent is started."""

    python: str | None = None  # the interpreter that the spec names
    least_python: str = "3"  # without one, the oldest version that the device's entities can run on
    home: str | None = None

    def arguments(self) -> list[str]:
        """For whichever Python starts. `agent.interpreter` reads the last three."""
        return [*_PYTHON_OPTIONS, self.home or "", self.least_python, self.python or ""]

    def remote_command(self) -> str:
        """For a login shell."""
        first = self.python or "python3"
        quoted = "~/" + shlex.quote(first[2:]) if first.startswith("~/") else shlex.quote(first)
        return f"/bin/sh -c {shlex.quote(_START_ANY_PYTHON)} {quoted} {shlex.join(self.arguments())}"


def packed_agent() -> bytes:
    """What to send first to a Python that was started with a Launch's arguments."""
    with _PACKING:  # all connections open at once, and one packing serves them all
        return _pack()


@functools.cache
def _pack() -> bytes:
    loaders = {path.stem: SourceFileLoader(path.stem, str(path)) for path in (locations.PACKAGE / "agent").glob("*.py")}
    sources = {name: loader.get_source(name) for name, loader in loaders.items()}
    loader_source = sources.pop("loader")
    compiled = {name: marshal.dumps(loaders[name].get_code(name)) for name in sources}
    modules = zlib.compress(marshal.dumps((sources, compiled), 4), level=1)
    choosing = f"{sources['interpreter']}\nchoose({_PYTHON_OPTIONS!r})\n{_READ_AND_RUN}"
    loading = f"{loader_source}\nboot({len(modules)}, {MAGIC_NUMBER!r})"
    return _with_length(choosing) + _with_length(loading) + modules


def _with_length(program: str) -> bytes:
    content = program.encode()
    return b"%d\n%s" % (len(content), content)
