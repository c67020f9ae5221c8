"""The first code that a device runs: it hands over to another Python if this one is too old. Python 3.6 can run it."""

import os
import sys

OLDEST = (3, 8)  # that runs the agent
PROBLEM = "DEPLOY_PYTHON_PROBLEM"  # this variable says why the Python that the spec names is not the one that runs
PROBE_SECONDS = 10
# A login without a terminal seldom has these on its PATH.
USUAL_FOLDERS = (
    "/usr/local/bin",
    "/opt/homebrew/bin",
    "/opt/conda/bin",
    "~/.local/bin",
    "~/.pyenv/versions/*/bin",
    "~/*conda*/bin",
    "~/miniforge*/bin",
)


def choose(options: "tuple[str, ...]") -> None:
    """Returns only if this Python is to run the agent. Otherwise another takes its place, with these `options`.

    Any Python that can run the agent is better than none: `down` then works, and `up` can say what is lacking.
    """
    home, least, named = sys.argv[2:]
    if home:
        os.environ["DEPLOY_HOME"] = os.path.expanduser(home)
    runs_the_agent = sys.version_info >= OLDEST
    if named and not _exists(named):
        os.environ[PROBLEM] = "there is no such program"
    elif named and not runs_the_agent:
        os.environ[PROBLEM] = "it is Python " + sys.version.split()[0]

    wanted = OLDEST if named else max(OLDEST, tuple(map(int, least.split("."))))
    if sys.version_info >= wanted:
        return
    other = _find(wanted) or (None if runs_the_agent else _find(OLDEST))
    if other:
        os.execv(other, [other, *options])
    if not runs_the_agent:
        sys.exit(sys.executable + " is " + sys.version.split()[0] + ", and deploy needs 3.8 or newer")


def _exists(program: str) -> bool:
    folders = [""] if "/" in program else os.get_exec_path()
    paths = [os.path.join(folder, os.path.expanduser(program)) for folder in folders]
    return any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)


def _find(least: "tuple[int, ...]") -> "str | None":
    """The oldest that will do, since it has the most wheels, and stays the choice when a newer one is installed."""
    import glob

    folders = [glob.escape(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    folders += map(os.path.expanduser, USUAL_FOLDERS)
    candidates = []
    for rank, folder in enumerate(folders):
        for path in glob.glob(os.path.join(folder, "python3.*")):
            minor = path.rpartition(".")[2]
            if minor.isdecimal() and (3, int(minor)) >= least[:2]:
                candidates.append((int(minor), rank, path))
    return next((path for _, _, path in sorted(candidates) if _works(path, least)), None)


def _works(python: str, least: "tuple[int, ...]") -> bool:
    """A name proves nothing: pyenv has a shim for each version, which fails unless that version is selected."""
    import subprocess

    probe = [python, "-I", "-S", "-c", f"import sys, zlib; sys.exit(sys.version_info < {least})"]
    null = subprocess.DEVNULL
    try:
        return subprocess.call(probe, stdin=null, stdout=null, stderr=null, timeout=PROBE_SECONDS) == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
