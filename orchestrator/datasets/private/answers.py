"""The questions that a device answers about a source's own file. Arguments and answers are JSON."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.datasets.dataset import Dataset, open_dataset, open_headers, stored_dataset
from orchestrator.datasets.private.headers import disclose_headers
from orchestrator.datasets.private.summary import disclose_dataset, named_as, stand_ins_needed
from orchestrator.datasets.reading import Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.measurement import Measurement
from orchestrator.storage import write_whole


class Answers:
    def __init__(self, file: str, reading: Any, log: Path) -> None:
        how = from_json(Reading, reading)
        self.reading = replace(how, labels_file=how.labels_file and str(Path(how.labels_file).expanduser()))
        self._path, self._log = Path(file).expanduser(), log

    def headers(self) -> Any:
        headers = open_headers(self._path, self.reading)
        return to_json(disclose_headers(headers, self.reading)) if headers else None

    def summary(self, limits: list[int]) -> Any:
        dataset = open_dataset(self._path, self.reading)
        for note in dataset.notes:
            print(f"{self._path}: {note.text}", file=sys.stderr)
        return to_json(disclose_dataset(dataset, limits, str(self._log)))

    def stand_ins(self, name: str, classes: list[str]) -> list[str]:
        return stand_ins_needed(stored_dataset(name), tuple(classes))

    def cut(self, summary: Any, seed: int, pieces: dict[str, Any], trained: list[Any]) -> Measurement | None:
        """Writes the pieces, and returns the statistics of the `trained` rows."""
        # NumPy is slow to import, and the other questions seldom need it.
        from orchestrator.datasets.cutting import Cut, Cutter
        from orchestrator.datasets.private.statistics import disclose_statistics

        told = from_json(Dataset, summary)
        dataset = stored_dataset(told.name)

        def cutter(cut: Cut) -> Cutter:
            return Cutter(named_as(dataset, told, cut.data.classes), seed)

        for name, piece in pieces.items():
            cut = from_json(Cut, piece)
            write_whole(Path(os.environ["DEPLOY_DATA"], name), cutter(cut).content(cut))
        cuts = [from_json(Cut, each) for each in trained]
        return disclose_statistics(cutter(cuts[0]), cuts) if cuts else None
