"""The places where nothing of a cluster runs any more, and that still hold its files."""

from collections.abc import Collection, Iterable

from orchestrator.api.selection import Selection
from orchestrator.events import Events
from orchestrator.fleet.targets.local_state import LastUp
from orchestrator.fleet.targets.target import DeviceHost


class Leftovers:
    """Only `down --purge` and `down --forget` visit them, so one that is gone holds up no other command."""

    def __init__(self, chosen: Selection, events: Events) -> None:
        self._chosen = chosen
        self._events = events
        self._stored = chosen.local_state.leftovers().get(chosen.target.name)
        self.hosts = self._stored.hosts if self._stored else []

    def idle(self) -> list[DeviceHost]:
        """Without those that the cluster is up on again. A container's files are not reached through a login."""
        if self._chosen.target.makes_devices:
            return []
        in_use = {host.place for host in self._chosen.last_up.hosts}
        return [host for host in self.hosts if host.place not in in_use]

    def update(self, add: Iterable[DeviceHost], drop: Collection[DeviceHost]) -> None:
        chosen = self._chosen
        dropped = {host.place for host in drop}
        by_place = {host.place: host for host in (*self.hosts, *add) if host.place not in dropped}
        self.hosts = list(by_place.values())
        record = LastUp(chosen.cluster.overlay.path.resolve() if chosen.cluster.overlay else None, self.hosts)
        # Which real devices were used is noted even without files, so that `exec` does not fall back to this machine.
        has_news = record != self._stored if self._stored else bool(self.hosts) or chosen.target.name == "ssh"
        if has_news:
            try:
                chosen.local_state.save_leftovers(chosen.target.name, record)
            except OSError as error:
                self._events.warning(f"where the cluster's files are cannot be noted in .deploy: {error.strerror}")
            self._stored = record


def label(host: DeviceHost) -> str:
    return f"{host.device} (at {host.where})"
