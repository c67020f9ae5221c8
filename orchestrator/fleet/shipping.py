"""Put a run's data on its sources' devices, and what it starts from on the main server's."""

import functools
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator import locations
from orchestrator.compiler.build import Checked
from orchestrator.compiler.files import File
from orchestrator.datasets.pieces import PreparedData
from orchestrator.datasets.statistics import Statistics
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.transfer import send
from orchestrator.formats.flow import Experiment
from orchestrator.formats.topology import MAIN_SERVER, Topology
from orchestrator.results.resume import Start
from orchestrator.storage import file_hash, short_hash


def ship(checked: Checked, topology: Topology, start: Start, fleet: Fleet, events: Events) -> dict[str, Any]:
    """Returns what the main server needs to know of it all."""
    experiment = checked.experiment
    assert experiment
    shared = functools.cache(PreparedData)
    prepared = {
        each.name: shared(checked.datasets[each.name], each.data, experiment.seed) for each in experiment.phases
    }
    pieces: dict[str, str] = {}
    wanted: dict[str, dict[str, Path | Callable[[Path], None]]] = {}
    for phase in experiment.phases:
        for stream in phase.streams:
            parts = {f"{phase.name}/{stream.source}": (stream.start, stream.stop, phase.data.shuffle and phase.trains)}
            for key, rows in (parts | ({phase.name: (*phase.held, False)} if phase.held else {})).items():
                name = pieces[key] = short_hash(
                    [checked.datasets[phase.name].name, experiment.seed, bool(phase.data.holdout), rows]
                )
                device = topology.entities[stream.source].device
                wanted.setdefault(device, {})[name] = functools.partial(prepared[phase.name].write_piece, *rows)
    files: dict[str, dict[str, str]] = {"weights": {}, "checkpoints": {}}
    for kind, names in files.items():
        for team, path in getattr(start, kind).items():
            names[team] = file_hash(path)
            wanted.setdefault(topology.entities[MAIN_SERVER].device, {})[names[team]] = path
    cutting = threading.Lock()

    def ship_to(device: str) -> None:
        connection = fleet.connections[device]
        for name in connection.request("runs.keep_data", names=list(wanted[device])):
            # Beside the cache, since the system's temporary folder may be in memory.
            with tempfile.NamedTemporaryFile(dir=locations.cache("data")) as scratch:
                if not isinstance(source := wanted[device][name], Path):
                    with cutting:
                        source(Path(scratch.name))
                piece = File.of(source if isinstance(source, Path) else Path(scratch.name))
                send(connection, events, "data", "runs.put_data", [piece], name=name, digest=piece.sha256)

    on_each(wanted, ship_to, "the data did not reach every source, so nothing was run")
    return {"pieces": pieces, "fits": _fits(experiment, topology, prepared), "record": start.record, **files}


def _fits(experiment: Experiment, topology: Topology, prepared: dict[str, PreparedData]) -> dict[str, dict[str, Any]]:
    """For each phase and model, the statistics of the rows that training streams from the phase's data."""
    workers, fits = topology.workers(), dict[str, dict[str, Any]]()
    statistics: dict[PreparedData, Statistics | None] = {}
    for phase in experiment.phases:
        data = prepared[phase.name]
        if data not in statistics:
            alike = (each for each in experiment.phases if each.trains and prepared[each.name] is data)
            trained = [(stream.start, stream.stop) for each in alike for stream in each.streams]
            statistics[data] = (
                Statistics(data.union(trained), phase.data) if trained and not phase.data.is_raw else None
            )
        models = {workers[name].model.name: workers[name].model for each in phase.streams for name in each.workers}
        measured = statistics[data]
        fits[phase.name] = {name: measured.fit(model) for name, model in models.items()} if measured else {}
    return fits
