"""The data as stock Nerlnet reads it: no header, one-hot labels last, and no number with a bare exponent."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orchestrator.datasets.checksums import is_intact, record_checksum
from orchestrator.datasets.dataset import Dataset, matrix_path
from orchestrator.datasets.pieces import PreparedData
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Data, Experiment
from orchestrator.storage import short_hash, write_whole

_BARE_EXPONENT = re.compile(rb"(?<![\d.])(\d)e")
_ROWS = 1000


def write_stock_csv(dataset: Dataset, experiment: Experiment) -> Path:
    data = experiment.data
    ranges = sorted({(each.start, each.stop) for phase in experiment.phases if phase.trains for each in phase.streams})
    # Stock cannot shuffle, so it is done here, between each two places where a stream starts or stops.
    cuts = {0, dataset.rows, *(end for phase in experiment.phases for s in phase.streams for end in (s.start, s.stop))}
    spans = []
    for start, stop in itertools.pairwise(sorted(cuts)):
        is_trained = any(first <= start < end for first, end in ranges)
        spans.append((start, stop, is_trained and data.shuffle, is_trained and not data.shuffle))
    path = matrix_path(short_hash([dataset.name, to_json(data), experiment.seed, spans])).with_suffix(".csv")
    if not is_intact(path):
        write_whole(path, _lines(PreparedData(dataset, data, experiment.seed), data, spans))
        record_checksum(path)
    return path


def _lines(prepared: PreparedData, data: Data, spans: list[tuple[int, int, bool, bool]]) -> Iterator[bytes]:
    labels = len(data.label_names)
    row = b",".join([b"%.9g"] * (data.features + labels)) + b"\n"
    for block in (block for span in spans for block in prepared.piece(*span)):
        if data.classes and labels > 1:
            block = np.hstack([block[:, :-1], block[:, -1:] == np.arange(labels)])
        elif labels > data.targets:  # labels that no model looks at
            block = np.pad(block, ((0, 0), (0, labels)))
        for start in range(0, len(block), _ROWS):
            part = block[start : start + _ROWS]
            text = (row * len(part)) % tuple(part.ravel().tolist())
            yield _BARE_EXPONENT.sub(rb"\1.0e", text) if b"e" in text else text
