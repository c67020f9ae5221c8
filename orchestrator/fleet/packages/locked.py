"""The user's packages for each platform: from the lock file, or resolved and added to it."""

from orchestrator.compiler.build import Checked
from orchestrator.compiler.release.platforms import dotted
from orchestrator.compiler.release.release import OwnRequirements
from orchestrator.events import Events
from orchestrator.spec.lock_file import Resolution, lock_path, read_lock, write_lock
from orchestrator.storage import short_hash


class LockedPackages:
    def __init__(self, checked: Checked, events: Events) -> None:
        self._path = lock_path(checked.cluster.document.path)
        self._requirements = sorted(checked.cluster.code.requirements)
        self._indexes = checked.playbook.spec.indexes
        self._events = events
        self._found: dict[OwnRequirements, tuple[str, ...]] = {}

    def pins(self, own: OwnRequirements) -> tuple[str, ...]:
        if own not in self._found:
            self._found[own] = tuple(self._resolution(own).packages)
        return self._found[own]

    def _resolution(self, own: OwnRequirements) -> Resolution:
        lock = read_lock(self._path)
        build = "t" if own.platform.is_free_threaded else ""
        platform = f"Python {dotted(own.platform.python[:2])}{build} on {own.platform.platform_tags()[0]}"
        playbook = short_hash([sorted(own.beside), sorted(own.provided)])
        current = [each for each in lock.resolutions if each.requirements == self._requirements]
        for each in current:
            if (each.platform, each.playbook) == (platform, playbook):
                return each
        from orchestrator.fleet.packages.resolver import Resolver  # slow to import

        # A new requirement or platform moves as few versions as it can. The later pin of a name counts.
        earlier = sorted(lock.resolutions, key=lambda each: each.platform == platform)
        preferred = [pin for each in earlier for pin in each.packages]
        packages = Resolver(self._indexes, self._events).resolve(own, preferred)
        made = Resolution(platform, self._requirements, playbook, packages)
        lock.resolutions = [*current, made]
        write_lock(self._path, lock)
        return made
