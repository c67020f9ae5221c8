"""A leader's deadlines: who has failed, restarted or gone silent."""

import time
from collections.abc import Callable, Collection

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.roles import Leadership

SILENT_SECONDS = 3  # After this the user is told, and a group with `min_members` goes on without the silent.
NAMED = 10  # the most that a message lists


class Restarted(RuntimeFault):
    """A member's process was replaced, so what it held of this conversation is gone."""

    def __init__(self, text: str, names: set[str]) -> None:
        super().__init__(text)
        self.names = names


def listed(names: Collection[str], labels: dict[str, str]) -> str:
    shown = ", ".join(sorted(labels[name] for name in names)[:NAMED])
    return f"{shown} and {len(names) - NAMED} more" if len(names) > NAMED else shown


def restarted(names: set[str], labels: dict[str, str]) -> Restarted:
    return Restarted(f"{listed(names, labels)} died and was restarted", names)


class Watch:
    def __init__(
        self, leadership: Leadership, labels: dict[str, str], patience: float, notice: Callable[[str], None]
    ) -> None:
        self._members, self._labels = leadership.members, labels
        self._patience, self._notice = patience, notice
        self.advise: Callable[[set[str]], str] = lambda names: ""  # what else would help against their silence
        self._silent: set[str] = set()
        self._broken_since: float | None = None

    def check(self) -> None:
        """For a conversation that cannot go on without any of its members."""
        if names := {name for name, member in self._members.items() if member.has_restarted}:
            raise restarted(names, self._labels)
        self.check_on(self._members)

    def check_on(self, needed: Collection[str]) -> None:
        for name in needed:
            if error := self._members[name].status.error:
                raise RuntimeFault(f"{self._labels[name]} failed: {error}")
        silent = {name for name in needed if self._members[name].silence > min(SILENT_SECONDS, self._patience)}
        if gone := silent - self._silent:
            self._notice(f"no answer from {listed(gone, self._labels)}; waiting up to {self._patience:g} s")
        if back := self._silent.intersection(needed) - silent:
            self._notice(f"{listed(back, self._labels)} answered again")
        self._silent = silent
        self._check_direct_links(needed)
        if any(self._members[name].silence > self._patience for name in silent):
            raise RuntimeFault(
                f"no answer from {listed(silent, self._labels)} for {self._patience:g} s. "
                f"`deploy status` shows whether it is down or cut off from its router.{self.advise(silent)}"
            )

    def _check_direct_links(self, needed: Collection[str]) -> None:
        broken = next((name for name in needed if self._members[name].status.broken_link), None)
        if not broken:
            return
        self._broken_since = self._broken_since or time.monotonic()
        if time.monotonic() - self._broken_since < SILENT_SECONDS + 1:  # By then a death would show.
            return
        if self._silent:
            cause = f"{listed(self._silent, self._labels)} stopped answering, and its group cannot go on"
            raise RuntimeFault(f"{cause}. See `deploy status`.")
        cause = f"a direct link of {self._labels[broken]} failed: {self._members[broken].status.broken_link}"
        raise RuntimeFault(f"{cause} Check the firewalls.")
