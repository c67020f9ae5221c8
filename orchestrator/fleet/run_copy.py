"""Keep a run's folder here in step with its files on the device."""

from pathlib import PurePosixPath

from orchestrator.errors import DeployError
from orchestrator.fleet.run_store import Remains, RunStore
from orchestrator.formats.filenames import SPEC_FILE
from orchestrator.results.folder import RunFolder
from orchestrator.spec.redaction import redact


class RunCopy:
    def __init__(self, store: RunStore, run: str, folder: RunFolder) -> None:
        self._store, self._run, self._folder = store, run, folder
        self.env: dict[str, str] = {}  # release 0.1.0 left its values in the spec that the device has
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
        self._wanted = [name for name in remains.files if not self._fetch(name)]
        for folder in remains.overwritten:
            self._folder.keep_latest_checkpoint(folder)

    def require_whole(self) -> None:
        if self._wanted:
            raise DeployError(f"{self._wanted[0]} was removed there before it was copied. Check who else uses it.")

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
        return True


def _folder_of(name: str) -> PurePosixPath:
    return PurePosixPath(name).parent
