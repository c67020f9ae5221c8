"""A run's curves as TensorBoard's event files."""

import importlib
import shutil
import time
from collections import defaultdict
from pathlib import Path

from orchestrator.protocol.record import RunRecord
from orchestrator.results.figures import curves

Series = dict[str, list[tuple[int, float]]]  # the steps and values of each tag


def load_writer() -> None:
    """The import is slow, so a follower gets it done while the devices work."""
    importlib.import_module("tensorboardX.event_file_writer")


def write_summaries(folder: Path, record: RunRecord) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # a run can be collected twice
    by_folder: dict[Path, Series] = defaultdict(dict)
    for curve in curves(record):
        series = by_folder[folder / curve.name / curve.split]
        series[f"{curve.phase}/{curve.figure}"] = curve.points
        series[f"{curve.phase}/{curve.figure}_by_round"] = curve.by_round()
    for path, series in by_folder.items():
        _write_events(path, series)


def _write_events(folder: Path, series: Series) -> None:
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    folder.mkdir(parents=True)
    writer = EventsWriter(str(folder.absolute() / "events"))
    for tag, points in series.items():
        for step, value in points:
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
    writer.close()
