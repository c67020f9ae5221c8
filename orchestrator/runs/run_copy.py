"""Keep a run's folder here in step with its files on the device."""

from pathlib import PurePosixPath

from orchestrator.errors import DeployError
from orchestrator.protocol.filenames import SPEC_FILE, series_of
from orchestrator.results.folder import RunFolder
from orchestrator.runs.run_store import Remains, RunStore
from orchestrator.spec.redaction import redact


class RunCopy:
    def __init__(self, store: RunStore, run: str, folder: RunFolder) -> None:
        self._store, self._run, self._folder = store, run, folder
        self.env: dict[str, str] = {}  # release 0.1.0 left its values in the spec that the device has
        self.has_changed = False  # whether any file here was missing or different
        self._wanted: list[str] = []
        self._replaced: set[str] = set()

    def update(self, files: list[tuple[str, str | None]]) -> None:
        """`files` are the new ones, each with the one that it replaces."""
        for name, old in files:
            if old:
                self._replaced.add(old)
            self._replaced.discard(name)
        heard = dict.fromkeys([*self._wanted, *(name for name, _ in files)])
        names = [name for name in heard if name not in self._replaced]
        # Those that were missed go first, or a slow link would always miss the same ones.
        missed_folders = {_folder_of(name) for name in self._wanted}
        names.sort(key=lambda name: _folder_of(name) not in missed_folders)
        self._wanted = [name for name in names if not self._fetch(name)]
        # A checkpoint goes only once a later one is here.
        missed_folders = {_folder_of(name) for name in self._wanted}
        for name in [name for name in self._replaced if _folder_of(name) not in missed_folders]:
            self._folder.remove(name)
            self._replaced.remove(name)

    def complete(self, remains: Remains) -> None:
        """The API server may have died before it removed the checkpoints that were replaced."""
        by_iteration = sorted(remains.files, key=lambda name: (len(name), name))
        latest = {series_of(name): name for name in by_iteration if series_of(name) in remains.overwritten}
        kept = [name for name in remains.files if latest.get(series_of(name), name) == name]
        self._wanted = [name for name in kept if not self._fetch(name)]
        self.require_whole()
        for name in self._folder.checkpoints():
            if series_of(name) in remains.overwritten and name not in kept:
                self._folder.remove(name)

    def require_whole(self) -> None:
        if self._wanted:
            raise DeployError(
                f"{self._wanted[0]} was removed there before it was copied. Check who else uses it.", "not_collected"
            )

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
            self.env, content = redacted.env, iter([redacted.text])
        self._folder.store(name, content)
        self.has_changed = True
        return True


def _folder_of(name: str) -> PurePosixPath:
    return PurePosixPath(name).parent
