"""The questions that a device answers about a source's own file. Arguments and answers are JSON."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.opening import open_headers, stored_dataset
from orchestrator.datasets.private.current import open_for_source
from orchestrator.datasets.private.headers import disclose_headers
from orchestrator.datasets.private.summary import disclose_dataset, named_as, stand_ins_needed
from orchestrator.datasets.reading import Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.measurement import Measurement
from orchestrator.storage import write_whole


class Answers:
    def __init__(self, source: str, file: str, reading: object, log: Path) -> None:
        self._source = source
        self._path = Path(file).expanduser()
        self._log = log
        self.reading = from_json(Reading, reading)
        if self.reading.labels_file:
            self.reading = replace(self.reading, labels_file=str(Path(self.reading.labels_file).expanduser()))

    def headers(self) -> object:
        headers = open_headers(self._path, self.reading)
        return to_json(disclose_headers(headers, self.reading)) if headers else None

    def summary(self, limits: list[int]) -> object:
        dataset = open_for_source(self._source, self._path, self.reading)
        for note in dataset.notes:
            print(f"{self._path}: {note.text}", file=sys.stderr)
        return to_json(disclose_dataset(dataset, limits, str(self._log)))

    def stand_ins(self, name: str, classes: list[str]) -> list[str]:
        return stand_ins_needed(stored_dataset(name), tuple(classes))

    def cut(self, summary: object, seed: int, pieces: dict[str, object], trained: list[object]) -> Measurement | None:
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
