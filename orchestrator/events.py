"""What a long command reports as it goes. The CLI shows these; the Python API ignores them unless given a listener."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.fleet.plan.plan import Plan


class Events:
    """Methods may be called from any thread."""

    def can_ask(self) -> bool:
        return False

    def ask(self, question: str, is_secret: bool) -> str | None:
        """A password, a passphrase, or a yes to unknown host keys."""
        return None

    def target(self, description: str) -> None: ...

    def step(self, text: str) -> None: ...

    def warning(self, text: str) -> None: ...

    def planned(self, plan: "Plan") -> None: ...

    def transferred(self, label: str, done: int, total: int) -> None: ...

    def output(self, device: str, text: str) -> None: ...

    def trial(self, number: int, total: int, name: str) -> None:
        """A sweep starts one of its runs."""

    def phases(self, phases: list[dict[str, Any]]) -> None:
        """Those that have ended, as the record has them, and then the one in progress."""
