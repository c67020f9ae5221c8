"""What each set of weights has been given so far, which later files must agree with."""

from dataclasses import dataclass, field

from orchestrator.compiler.columns import Columns
from orchestrator.compiler.data_files import DataFile


@dataclass
class History:
    """An owner is a lone worker or a group."""

    classes: tuple[str, ...] = ()
    by_owner: dict[str, list[Columns]] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of each owner's first samples
    awaiting: set[str] = field(default_factory=set)  # owners whose first file has not been seen yet

    def columns(self, file: DataFile) -> list[list[Columns]]:
        """For each owner that the file feeds and that has had some."""
        return [self.by_owner[owner] for owner in file.owners if owner in self.by_owner]

    def first_named(self, file: DataFile) -> Columns | None:
        return next((each for history in self.columns(file) for each in history if each.features), None)

    def add(self, file: DataFile, columns: Columns) -> None:
        for owner in file.owners:
            self.by_owner.setdefault(owner, []).append(columns)

    def await_files(self, files: list[DataFile]) -> None:
        """For those of the files' owners that have had none."""
        self.awaiting.update(owner for file in files for owner in file.owners if owner not in self.by_owner)

    def is_awaiting(self, file: DataFile) -> bool:
        return not self.awaiting.isdisjoint(file.owners)
