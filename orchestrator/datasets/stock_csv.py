"""The data as stock Nerlnet reads it: no header, one-hot labels last, and no number with a bare exponent."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.cache import CONVERTED_DATA
from orchestrator.datasets.checksums import is_intact, record_checksum
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.pieces import PreparedData
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Data, Experiment
from orchestrator.storage import short_hash, write_whole

_BARE_EXPONENT = re.compile(rb"(?<![\d.])(\d)e")
_ROWS = 1000


class _Section(NamedTuple):
    start: int
    stop: int
    is_shuffled: bool
    is_in_file_order: bool


def write_stock_csv(dataset: Dataset, experiment: Experiment) -> Path:
    """The file stays in the cache for as long as the caller has `dataset`."""
    data = experiment.data
    sections = _sections(dataset, experiment)
    name = short_hash([dataset.name, to_json(data), experiment.rows_seed, sections])
    CONVERTED_DATA.lease(name).keep_for(dataset)
    path = CONVERTED_DATA.path / f"{name}.csv"
    if not is_intact(path):
        write_whole(path, _lines(PreparedData(dataset, data, experiment.rows_seed), data, sections))
        record_checksum(path)
        CONVERTED_DATA.prune()
    return path


def _sections(dataset: Dataset, experiment: Experiment) -> list[_Section]:
    """Stock cannot shuffle, so it is done here, between each two places where a stream starts or stops."""
    streams = [stream for phase in experiment.phases for stream in phase.streams]
    trained = [stream for phase in experiment.phases if phase.trains for stream in phase.streams]
    cuts = {0, dataset.rows} | {stream.start for stream in streams} | {stream.stop for stream in streams}
    shuffles = experiment.data.shuffle
    sections = []
    for start, stop in itertools.pairwise(sorted(cuts)):
        is_trained = any(stream.start <= start < stream.stop for stream in trained)
        sections.append(_Section(start, stop, is_trained and shuffles, is_trained and not shuffles))
    return sections


def _lines(prepared: PreparedData, data: Data, sections: list[_Section]) -> Iterator[bytes]:
    labels = len(data.label_names)
    row = b",".join([b"%.9g"] * (data.features + labels)) + b"\n"
    for block in itertools.chain.from_iterable(prepared.piece(*section) for section in sections):
        if data.classes and labels > 1:
            block = np.hstack([block[:, :-1], block[:, -1:] == np.arange(labels)])
        elif labels > data.targets:  # No model looks at these labels.
            block = np.pad(block, ((0, 0), (0, labels)))
        for start in range(0, len(block), _ROWS):
            part = block[start : start + _ROWS]
            text = (row * len(part)) % tuple(part.ravel().tolist())
            yield _BARE_EXPONENT.sub(rb"\1.0e", text) if b"e" in text else text
