"""Failures that the user can act on. Any other exception is a bug of ours."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any


class DeployError(Exception):
    """Its text names the cause, the place and the next step."""

    exit_code = 1

    def to_json(self) -> dict[str, Any]:
        return {"ok": False, "error": str(self)}


class UsageError(DeployError):
    exit_code = 2


class Interrupted(DeployError):
    exit_code = 130


@dataclass(frozen=True, order=True)
class Problem:
    """One mistake in a file that the user wrote."""

    file: str
    line: int
    key: str
    cause: str
    fix: str

    def __str__(self) -> str:
        key = f"{self.key}: " if self.key else ""
        return f"{self.file}:{self.line}: {key}{self.cause}\n  fix: {self.fix}"


class SpecError(UsageError):
    SHOWN = 100

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        count = len(self.problems)
        title = "1 mistake" if count == 1 else f"{count} mistakes"
        if count > self.SHOWN:
            title += f", of which these are the first {self.SHOWN}"
        super().__init__("\n".join([title, *map(str, self.problems[: self.SHOWN])]))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"problems": [asdict(problem) for problem in self.problems]}
