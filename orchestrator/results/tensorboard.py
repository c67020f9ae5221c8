"""A run's curves as TensorBoard's event files."""

import shutil
import time
from pathlib import Path
from typing import Any

from orchestrator.results.figures import curves


def write_summaries(folder: Path, record: dict[str, Any]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # a run can be collected twice
    if not (found := curves(record)):
        return
    from tensorboardX.event_file_writer import EventsWriter  # slow to import
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    for run in dict.fromkeys((curve.name, curve.split) for curve in found):
        folder.joinpath(*run).mkdir(parents=True)
        writer = EventsWriter(str(folder.joinpath(*run).absolute() / "events"))
        for curve in (each for each in found if (each.name, each.split) == run):
            for step, value in curve.points:
                summary = Summary(value=[Summary.Value(tag=f"{curve.phase}/{curve.figure}", simple_value=value)])
                writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        writer.close()
