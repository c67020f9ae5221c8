"""Keep a run's folder here in step with its files on the device."""

from pathlib import PurePosixPath

from orchestrator.errors import DeployError
from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.filenames import SPEC_FILE, series_of
from orchestrator.results.folder import RunFolder
from orchestrator.runs.run_store import RunStore
from orchestrator.spec.redaction import redact


class RunCopy:
    def __init__(self, store: RunStore, run: str, folder: RunFolder) -> None:
        self.env: dict[str, str] = {}  # release 0.1.0 left its values in the spec that the device has
        self.has_changed = False  # whether any file here was missing or different
        self._store = store
        self._run = run
        self._folder = folder
        self._heard = 0  # the number of the latest event
        self._wanted: dict[str, None] = {}  # in order
        self._grown: set[str] = set()
        self._replaced: set[str] = set()
        self._overwritten: set[str] = set()  # the series of checkpoints of which only the latest is kept

    def update(self, batch: list[LoggedEvent]) -> None:
        """Fetch the files that these events tell of."""
        missed_folders = {_folder_of(name) for name in self._wanted}
        self._hear(batch)
        # A checkpoint is of no use without the history up to it, so the history goes first.
        for name in sorted(self._grown - self._wanted.keys()):
            self._fetch_end(name)
        self._grown.clear()
        # Those that were missed go next, or a slow link would always miss the same ones.
        names = sorted(self._wanted, key=lambda name: _folder_of(name) not in missed_folders)
        self._wanted = {name: None for name in names if not self._fetch(name)}
        # A checkpoint goes only once a later one is here.
        missed_folders = {_folder_of(name) for name in self._wanted}
        for name in [name for name in self._replaced if _folder_of(name) not in missed_folders]:
            self._folder.remove(name)
            self._replaced.remove(name)

    def complete(self, files: list[str], batch: list[LoggedEvent]) -> None:
        """Fetch all that the device has. The API server may have died before it removed what was replaced."""
        self._hear(batch)
        by_iteration = sorted(files, key=lambda name: (len(name), name))
        latest = {series_of(name): name for name in by_iteration if series_of(name) in self._overwritten}
        kept = [name for name in files if latest.get(series_of(name), name) == name]
        self._wanted = {name: None for name in kept if not self._fetch(name)}
        self.require_whole()
        for name in self._folder.checkpoints():
            if series_of(name) in self._overwritten and name not in kept:
                self._folder.remove(name)

    def require_whole(self) -> None:
        for name in self._wanted:
            cause = f"{name} was removed there before it was copied. Check who else uses it."
            raise DeployError(cause, "not_collected")

    def _hear(self, batch: list[LoggedEvent]) -> None:
        for logged in batch:
            self._heard = logged.number
            match logged.event:
                case events.RunStarted(_, inputs):
                    self._wanted |= dict.fromkeys(inputs)
                case events.FileStored(name, replaces):
                    if replaces:
                        self._wanted.pop(replaces, None)
                        self._replaced.add(replaces)
                        self._overwritten.add(series_of(replaces))
                    self._replaced.discard(name)
                    self._wanted[name] = None
                case events.FileAppended(name):
                    self._grown.add(name)
                case events.FilesWithdrawn(folder):
                    self._wanted = {name: None for name in self._wanted if not _is_in(name, folder)}
                    self._grown = {name for name in self._grown if not _is_in(name, folder)}
                    self._folder.withdraw(folder, logged.number)

    def _fetch(self, name: str) -> bool:
        """Returns false if the file is gone, as one is soon after it was replaced."""
        if not self._folder.wants(name):
            return True
        try:
            content = self._store.open(self._run, name, self._folder.hash_of(name))
        except FileNotFoundError:
            return False
        if content is None:
            return True
        if name == SPEC_FILE:
            redacted = redact(b"".join(content))
            self.env = redacted.env
            content = iter([redacted.text])
        self._folder.store(name, content, as_of=self._heard)
        self.has_changed = True
        return True

    def _fetch_end(self, name: str) -> None:
        """Only what the file here lacks."""
        if self._folder.is_collected():
            return
        offset = self._folder.size_of(name)
        for chunk in self._store.read_from(self._run, name, offset):
            self._folder.extend(name, offset, chunk)
            offset += len(chunk)


def _folder_of(name: str) -> PurePosixPath:
    return PurePosixPath(name).parent


def _is_in(name: str, folder: str) -> bool:
    return PurePosixPath(name).is_relative_to(folder)
