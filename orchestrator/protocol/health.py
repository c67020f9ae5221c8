"""What an entity tells the agent about how it is."""

from typing import TypedDict

CHILD_EXITS_FOLDER = "child-exits"  # the agent, which imports nothing from here, has the name too


class Health(TypedDict, total=False):
    """It is ready unless one of the first three gives a reason. The first that does decides its state."""

    stuck: str | None  # only a restart helps
    restarting: str | None  # a process of its own has died, and it will start another
    waiting: str | None  # it cannot take part yet
    activity: str | None  # what it is doing, if it is in a run
    workers: "dict[str, Health]"  # a client's workers that are not ready, unless the client itself is not


class ChildExit(TypedDict):
    """An entity that restarts a process of its own tells its supervisor, by a file in `CHILD_EXITS_FOLDER`."""

    child: str  # such as "its worker w1"
    outcome: str  # such as "exited with status 1"
    was_killed: bool  # by a SIGKILL from elsewhere, which may be the kernel's
