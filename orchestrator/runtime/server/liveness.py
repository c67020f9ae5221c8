"""A leader's deadlines: who has failed, restarted, gone silent or stopped making progress."""

import time
from collections.abc import Callable

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.roles import Leadership

NOTICE_SECONDS = 3


class Restarted(RuntimeFault):
    """A member's process was replaced, so what it held of this conversation is gone."""

    def __init__(self, text: str, names: set[str]) -> None:
        super().__init__(text)
        self.names = names


class Watch:
    def __init__(
        self, leadership: Leadership, labels: dict[str, str], patience: float, notice: Callable[[str], None]
    ) -> None:
        self._members, self._labels, self._patience, self._notice = leadership.members, labels, patience, notice
        self._silent: set[str] = set()
        self._broken_since: float | None = None

    def check(self) -> None:
        now = time.monotonic()
        for name, member in self._members.items():
            if error := member.status.error:
                raise RuntimeFault(f"{self._labels[name]} failed: {error}")
        if restarted := {name for name, member in self._members.items() if member.has_restarted}:
            raise Restarted(f"{self._list(restarted)} died and was restarted", restarted)
        silences = {name: member.silence for name, member in self._members.items()}
        silent = {name for name, seconds in silences.items() if seconds > min(NOTICE_SECONDS, self._patience)}
        if gone := silent - self._silent:
            self._notice(f"no answer from {self._list(gone)}; waiting up to {self._patience:g} s")
        if back := self._silent - silent:
            self._notice(f"{self._list(back)} answered again")
        self._silent = silent
        if broken := next((name for name, each in self._members.items() if each.status.broken_link), None):
            self._broken_since = self._broken_since or now
            if now - self._broken_since > NOTICE_SECONDS + 1:  # by now a death would show
                cause = self._members[broken].status.broken_link
                raise RuntimeFault(
                    f"{self._list(silent)} stopped answering, and its group cannot go on. See `deploy status`."
                    if silent
                    else f"a direct link of {self._labels[broken]} failed: {cause} Check the firewalls."
                )
        if max(silences.values()) > self._patience:
            raise RuntimeFault(
                f"no answer from {self._list(silent)} for {self._patience:g} s. "
                "`deploy status` shows whether it is down or cut off from its router."
            )

    def _list(self, names: set[str]) -> str:
        labels = sorted(self._labels[name] for name in names)
        return ", ".join(labels[:10]) + (f" and {len(labels) - 10} more" if len(labels) > 10 else "")
