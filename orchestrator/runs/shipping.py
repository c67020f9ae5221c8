"""Put a run's data on its sources' devices, and what it starts from on the main server's."""

import functools
import tempfile
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import locations
from orchestrator.agent import data_cache
from orchestrator.compiler.build import Checked
from orchestrator.compiler.output.files import File
from orchestrator.datasets.cutting import Cutter
from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.errors import Cause
from orchestrator.events import Events
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.measurement import Measurement
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.held_back import require_statistics
from orchestrator.runs.pieces import Feed, Piece, Pieces
from orchestrator.statistics.moments import Statistics, combine
from orchestrator.wording import some

SPARE_DATA_BYTES = 2_000_000_000  # what a device may keep of the data that only earlier runs needed


@dataclass
class Load:
    """What one device is to hold, by the name that it has there."""

    pieces: dict[str, Piece] = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)
    own_feeds: dict[Feed, None] = field(default_factory=dict)  # the files on the device that pieces are cut from

    def describe(self, name: str) -> str:
        if name in self.pieces:
            return self.pieces[name].describe()
        source = self.files[name].source
        return f"the copy of {source}" if isinstance(source, Path) else "the history of the run to resume"


class Shipment:
    def __init__(self, checked: Checked, device_data: DeviceData, fleet: Fleet, events: Events) -> None:
        assert checked.experiment
        self._checked = checked
        self._experiment = checked.experiment
        self._device_data = device_data
        self._fleet = fleet
        self._events = events
        self._pieces = Pieces(checked, self._experiment)
        self._cutter = functools.cache(lambda dataset: Cutter(dataset, self._experiment.rows_seed))
        self._cutting = threading.Lock()
        self._measurements: dict[Feed, Measurement | None] = {}  # None where a device holds them back
        self._loads: dict[str, Load] = defaultdict(Load)
        self.piece_names: dict[str, str] = {}
        for key, piece in self._pieces.by_key.items():
            name = self.piece_names[key] = piece.name
            load = self._load_of(piece.source)
            load.pieces[name] = piece
            if piece.feed.owner:
                load.own_feeds[piece.feed] = None

    def add_files(self, sources: Mapping[str, Path | bytes]) -> dict[str, str]:
        """For the main server. Returns the names that they have on its device, under the same keys."""
        files = {key: File.of(source) for key, source in sources.items()}
        for file in files.values():
            self._load_of(MAIN_SERVER).files[file.sha256] = file
        return {key: file.sha256 for key, file in files.items()}

    def ship(self) -> dict[str, Cause]:
        """To every device that was reached. Returns why any of those did not get its data."""
        _, failures = attempt((device for device in self._loads if device in self._fleet.connections), self._ship_to)
        return failures

    def fits(self) -> dict[str, dict[str, Fit]]:
        """By phase and model. Data that is only scored goes by what was trained on before."""
        fits = {}
        latest: dict[str, Fit] = {}
        for phase in self._experiment.phases:
            latest = fits[phase.name] = latest | self._fits_in(phase, latest)
        return fits

    def _load_of(self, entity: str) -> Load:
        return self._loads[self._checked.cluster.entities[entity].device]

    def _ship_to(self, device: str) -> None:
        load = self._loads[device]
        lacking = self._fleet.connections[device].call(
            data_cache.keep_data,
            names=[*load.pieces, *load.files],
            spare_bytes=SPARE_DATA_BYTES,
        )
        if lacking["changed"]:
            what = some(map(load.describe, lacking["changed"]))
            self._events.warning(
                f"{device}: {what} had changed there, so it is replaced. If that recurs, check the disk"
            )
        pieces = {name: load.pieces[name] for name in lacking["missing"] if name in load.pieces}
        for feed in load.own_feeds:
            self._cut_on_device(feed, {name: piece for name, piece in pieces.items() if piece.feed == feed})
        for name in lacking["missing"]:
            if name in load.files:
                self._send(device, name, load.files[name])
            elif not pieces[name].feed.owner:
                self._send_piece(device, name, pieces[name])

    def _cut_on_device(self, feed: Feed, pieces: dict[str, Piece]) -> None:
        assert feed.owner
        cuts = {name: piece.cut for name, piece in pieces.items()}
        trained = self._pieces.trained.get(feed, [])
        self._measurements[feed] = self._device_data.cut(
            feed.owner, feed.dataset, self._experiment.rows_seed, cuts, trained
        )
        if trained and not self._measurements[feed]:
            cause = f"{feed.owner} trains on too few rows of its own file to tell their statistics"
            self._events.warning(f"{cause}. The rows are trained on, but do not count in scaling")

    def _send_piece(self, device: str, name: str, piece: Piece) -> None:
        # It is written beside the cache, since the system's temporary folder may be in memory.
        with tempfile.NamedTemporaryFile(dir=locations.cache("data")) as scratch:
            with self._cutting:
                scratch.writelines(self._cutter(piece.feed.dataset).content(piece.cut))
            scratch.flush()
            self._send(device, name, File.of(Path(scratch.name)))

    def _send(self, device: str, name: str, file: File) -> None:
        connection = self._fleet.connections[device]
        send(connection, self._events, "data", data_cache.put_data, [file], name=name, digest=file.sha256)

    def _measurement(self, feed: Feed) -> Measurement | None:
        if feed not in self._measurements:
            trained = self._pieces.trained[feed]
            if feed.owner:  # its device was not reached
                seed = self._experiment.rows_seed
                self._measurements[feed] = self._device_data.recall_measurement(feed.owner, feed.dataset, seed, trained)
            else:
                self._measurements[feed] = self._cutter(feed.dataset).measure(trained)
        return self._measurements[feed]

    def _fits_in(self, phase: Phase, earlier: dict[str, Fit]) -> dict[str, Fit]:
        """For each model, the statistics of the rows that training streams from the phase's files."""
        streamed = dict.fromkeys(self._pieces.feed(phase, stream) for stream in phase.streams)
        feeds = [feed for feed in streamed if feed in self._pieces.trained]
        measured = [measurement for feed in feeds if (measurement := self._measurement(feed))]
        everyone = self._checked.cluster.workers()
        workers = [everyone[name] for stream in phase.streams for name in stream.workers]
        owners = [feed.owner for feed in feeds if feed.owner]
        if phase.trains and owners:
            for worker in workers:
                if worker.model.name not in earlier:
                    has_weights = worker.weights_name in self._checked.initial_weights
                    model = phase.adapt(worker.model)
                    require_statistics(model, owners, has_weights=has_weights, has_statistics=bool(measured))
        if not measured:
            return {}
        statistics = Statistics(combine(measured), phase.data.features)
        models = {worker.model.name: worker.model for worker in workers}
        return {name: statistics.fit(model) for name, model in models.items()}
