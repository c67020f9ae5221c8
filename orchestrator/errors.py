"""Failures that the user can act on. Any other exception is a bug of ours."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

SET_OPTION = "--set"

# Programs rely on these, so a released one is never renamed. Each has a row in docs/errors.md.
Code = Literal[
    # What you gave
    "usage",
    "spec",
    "already_exists",
    "interrupted",
    # Files
    "file_error",
    "damaged_file",
    "newer_format",
    "data",
    "packages",
    "hub",
    # Reaching a device
    "unreachable",
    "ssh_config",
    "login_refused",
    "host_key_unknown",
    "host_key_changed",
    "host_key_revoked",
    "no_python",
    "connection_lost",
    # Changing a cluster
    "refused",
    "platform",
    "placement",
    "port_unavailable",
    "clock",
    "other_keys",
    "disk_full",
    "systemd",
    "locked",
    "stale_plan",
    "no_previous_release",
    "device_failed",
    "device_file_error",
    "transfer_damaged",
    "command_failed",
    "not_ready",
    "not_stopped",
    # Running
    "not_up",
    "out_of_date",
    "run_in_progress",
    "no_run",
    "run_failed",
    "not_collected",
    # Docker
    "docker_unavailable",
    "docker_failed",
    "docker_unsupported",
]


class Cause(str):
    """A failure as a value. It is the whole message, and also has the message's code and its two parts."""

    what: str
    code: Code
    fix: str

    def __new__(cls, what: str, code: Code, fix: str = "") -> "Cause":
        if not fix:
            message = what
        elif "\n" in what:
            message = f"{what.rstrip()}\n  {fix}"
        else:
            message = f"{what}. {fix}"
        cause = super().__new__(cls, message)
        cause.what, cause.code, cause.fix = what, code, fix
        return cause

    def __reduce__(self) -> tuple[object, ...]:
        return Cause, (self.what, self.code, self.fix)

    def prefixed(self, context: str) -> "Cause":
        return Cause(f"{context}: {self.what}", self.code, self.fix)


class DeployError(Exception):
    """Its text names the cause, the place and the next step. Programs go by its `code`, never by its words."""

    exit_code = 1

    def __init__(self, message: str, code: Code, fix: str = "") -> None:
        """The next step ends the `message`, or is given as `fix` where `deploy doctor` shows it apart."""
        self.code = code
        self.cause = Cause(message, code, fix)
        super().__init__(str(self.cause))

    def __reduce__(self) -> tuple[object, ...]:
        """It can cross a process pool, whatever arguments a subclass takes."""
        return _restore, (type(self), str(self)), vars(self)

    def to_json(self) -> dict[str, object]:
        return {"ok": False, "code": self.code, "error": str(self)}


def _restore(kind: type[DeployError], message: str) -> DeployError:
    return kind.__new__(kind, message)


class UsageError(DeployError):
    exit_code = 2

    def __init__(self, message: str, code: Code = "usage") -> None:
        super().__init__(message, code)


class Interrupted(DeployError):
    exit_code = 130

    def __init__(self, message: str) -> None:
        super().__init__(message, "interrupted")


@dataclass(frozen=True, order=True)
class SpecProblem:
    """One mistake in a file that the user wrote."""

    file: str
    line: int  # for an option, its position among those given
    key: str
    cause: str
    fix: str

    @property
    def place(self) -> str:
        if self.file == SET_OPTION:
            return f"{SET_OPTION} {self.key}"
        return f"{self.file}:{self.line}: {self.key}" if self.key else f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}\n  fix: {self.fix}"


class SpecError(UsageError):
    SHOWN = 100

    def __init__(self, problems: Iterable[SpecProblem]) -> None:
        self.problems = sorted(set(problems))
        count = len(self.problems)
        title = "1 mistake" if count == 1 else f"{count} mistakes"
        if count > self.SHOWN:
            title += f", of which these are the first {self.SHOWN}"
        super().__init__("\n".join([title, *map(str, self.problems[: self.SHOWN])]), "spec")

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"problems": [asdict(problem) for problem in self.problems]}
