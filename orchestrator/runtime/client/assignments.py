"""Which workers a client should have, and from which release, as the device's current release changes under it."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.domain.topology import Worker
from orchestrator.protocol.filenames import CODE_FOLDER, model_file
from orchestrator.runtime.host import Host


@dataclass(frozen=True)
class Dependencies:
    """All that a worker's process takes from its release."""

    host: Host  # without what concerns only other workers
    place: int | None  # among the client's workers, if that picks its GPU
    files: frozenset[tuple[Path, int, int]]  # each one's name, size and time


@dataclass(frozen=True)
class Assignment:
    host: Host
    worker: Worker
    dependencies: Dependencies


class Assignments:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._first = self._latest = _assignments_of(host)
        self._release = host.release
        self.trouble: str | None = None  # why `latest` is not what the current release says

    def latest(self) -> dict[str, Assignment]:
        """By worker. This costs little while the current release stays the same."""
        release = self._host.current_release()
        if release == self._release and not self.trouble:
            return self._latest
        try:
            assignments = _assignments_of(self._host.latest())
        except (OSError, KeyError, TypeError, ValueError) as error:  # it may have no such client, or be damaged
            self.trouble = f"it cannot find its workers in {release} ({error!r}). Run `deploy up`"
        else:
            self._latest = {name: self._lasting(each) for name, each in assignments.items()}
            self._release = release
            self.trouble = None
        return self._latest

    def _lasting(self, assignment: Assignment) -> Assignment:
        """The agent keeps the release that the client started from, but prunes the later ones as they are replaced.

        So a worker stays with the first while that will do, and otherwise moves to each new one.
        """
        first = self._first.get(assignment.worker.name)
        return first if first and first.dependencies == assignment.dependencies else assignment


def _assignments_of(host: Host) -> dict[str, Assignment]:
    code = _versions(host.release, list((host.release / CODE_FOLDER).rglob("*")))
    assignments = {}
    for place, worker in enumerate(host.entity.workers):
        model = _versions(host.release, [host.release / model_file(worker.model.name, end) for end in (".py", ".pt")])
        dependencies = Dependencies(_narrowed(host, worker), place if host.entity.cuda else None, code | model)
        assignments[worker.name] = Assignment(host, worker, dependencies)
    return assignments


def _narrowed(host: Host, worker: Worker) -> Host:
    entity = replace(host.entity, workers=(replace(worker, rank=0),))
    local_peers = {name: peers for name, peers in host.local_peers.items() if name == worker.name}
    identities = {worker.name: host.identities[worker.name]}
    return replace(host, release=Path(), crowd=0, entity=entity, local_peers=local_peers, identities=identities)


def _versions(release: Path, paths: list[Path]) -> frozenset[tuple[Path, int, int]]:
    """A release links to the unchanged files of the one before, so they keep their times."""
    files = {path: path.stat() for path in paths if path.is_file() and "__pycache__" not in path.parts}
    return frozenset((path.relative_to(release), each.st_size, each.st_mtime_ns) for path, each in files.items())
