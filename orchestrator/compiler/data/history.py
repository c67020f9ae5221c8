"""What each set of weights has been given so far, which later files must agree with."""

from dataclasses import dataclass, field

from orchestrator.compiler.data.columns import Columns
from orchestrator.compiler.data.files import DataFile


@dataclass
class History:
    """Weights go by `Worker.weights_name`: the name of a lone worker or of a group."""

    classes: tuple[str, ...] = ()
    columns_by_weights: dict[str, list[Columns]] = field(default_factory=dict)  # one item for each file
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of the first samples that the weights got
    awaiting: set[str] = field(default_factory=set)  # weights whose first file is on a device, and not yet read

    def columns(self, file: DataFile) -> list[list[Columns]]:
        """The earlier files of each set of weights that this one feeds, if it has had any."""
        return [self.columns_by_weights[name] for name in file.weights_names if name in self.columns_by_weights]

    def first_named(self, file: DataFile) -> Columns | None:
        """The first of those files that has names for its features."""
        for earlier in self.columns(file):
            for columns in earlier:
                if columns.features:
                    return columns
        return None

    def add(self, file: DataFile, columns: Columns) -> None:
        for name in file.weights_names:
            self.columns_by_weights.setdefault(name, []).append(columns)

    def await_files(self, files: list[DataFile]) -> None:
        """These files cannot be read yet. Weights that have had no other must wait for them."""
        for file in files:
            self.awaiting.update(name for name in file.weights_names if name not in self.columns_by_weights)

    def is_awaiting(self, file: DataFile) -> bool:
        return not self.awaiting.isdisjoint(file.weights_names)
