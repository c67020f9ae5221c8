"""The JSON files in which a device keeps its state. Released versions wrote them too, so a key is never renamed."""

from __future__ import annotations

import json
import os

from .processes import NAMESPACE
from .slot import FORMAT, Refusal, remove_file, write_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Generic, TypedDict, TypeVar

    from orchestrator.protocol.agent_calls import Command, Deployment, UnitRecord

    from .processes import Identity

    T = TypeVar("T", bound=Mapping[str, object])

    class Machine(TypedDict):
        name: str
        id: str
        namespace: str  # in which its process ids count

    class ProcessState(TypedDict, total=False):
        """What a supervisor knows of its entity."""

        machine: Machine
        supervisor: Identity | None
        adopts: bool  # whether the entity's orphans become the supervisor's children
        process: Identity | None
        started: float
        restarts: int
        exit: str  # how it last ended, in words
        is_oom: bool
        failure: str  # the exception that ended the supervisor itself
        code: int  # only a job has one, once it has ended

    class Manifest(TypedDict):
        files: dict[str, tuple[str, int, int]]  # each one's version, and its size and modification time as written
        environments: list[str]
        authority: str | None
        expires: float | None

    class History(TypedDict, total=False):
        number: int  # of the latest deployment that was confirmed
        up_since: int  # the number of the first one since the device was last down
        party: list[str]
        entities: list[str]
        previous: Deployment | None

    class Undo(TypedDict):
        before: Deployment
        stopped: list[str]

    class LastStep(TypedDict, total=False):
        job: Command  # there once it has succeeded

    class Service(TypedDict):
        text: str
        unit: str  # the path of systemd's file
        link: str

    class UsageBaseline(TypedDict):
        """An entity's counters when a run began. Release 0.1.0 wrote neither `run` nor `began`."""

        run: str
        began: float
        spent: dict[str, float]  # processor seconds, by process id
        restarts: int

else:
    # This makes `Generic[T]` a plain `object`, since importing typing would slow every command down.
    T = None
    Generic = {None: object}


class RecordFile(Generic[T]):
    """A file's name, and the type of what it holds."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, folder: str) -> T | None:
        """None if there is none, or a power cut emptied it."""
        path = os.path.join(folder, self.name)
        try:
            with open(path, "rb") as file:
                found = json.load(file)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        if found["format"] > FORMAT:
            raise Refusal(f"{path} was written by a newer deploy. Upgrade deploy on your machine.", "newer_format")
        record: T = found
        return record

    def write(self, folder: str, record: T) -> None:
        write_record(os.path.join(folder, self.name), record)

    def remove(self, folder: str) -> None:
        remove_file(os.path.join(folder, self.name))


# In a slot's folder.
HISTORY: RecordFile[History] = RecordFile("history.json")
UNDO: RecordFile[Undo] = RecordFile("undo.json")
LAST_STEP: RecordFile[LastStep] = RecordFile("step.json")
SERVICE: RecordFile[Service] = RecordFile("service.json")
# In a release's folder.
MANIFEST: RecordFile[Manifest] = RecordFile(".manifest.json")
# In an entity's folder.
UNIT: RecordFile[UnitRecord] = RecordFile("unit.json")
STATE: RecordFile[ProcessState] = RecordFile("state.json")
USAGE_BASELINE: RecordFile[UsageBaseline] = RecordFile("usage.json")


def read_state(folder: str) -> ProcessState:
    """Empty if the entity has no supervisor on record. Its identities are tuples again, which JSON lacks."""
    state = STATE.read(folder) or {}
    if "machine" in state and state["machine"]["namespace"] != NAMESPACE:
        state["supervisor"] = state["process"] = None  # here, those ids are other processes'
    if supervisor := state.get("supervisor"):
        state["supervisor"] = supervisor[0], supervisor[1]
    if process := state.get("process"):
        state["process"] = process[0], process[1]
    return state
