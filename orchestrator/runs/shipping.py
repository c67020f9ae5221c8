"""Put a run's data on its sources' devices, and what it starts from on the main server's."""

import functools
import tempfile
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator import locations
from orchestrator.agent import data_cache
from orchestrator.compiler.build import Checked
from orchestrator.compiler.experiment import VALIDATION
from orchestrator.compiler.files import File
from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.private.statistics import in_whole_blocks
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Phase, Stream
from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.events import Events
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.plan.plan import Plan
from orchestrator.protocol.measurement import Measurement
from orchestrator.results.resume import Start
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.held_back import require_statistics
from orchestrator.statistics.moments import Statistics, combine
from orchestrator.storage import file_hash, short_hash
from orchestrator.wording import some

SPARE_DATA_BYTES = 2_000_000_000  # what a device may keep of the data that only earlier runs needed

Feed = tuple[Dataset, str | None]  # with the source whose own file it is


@dataclass
class Load:
    """What one device is to hold, by the name that it has there."""

    pieces: dict[str, tuple[Feed, Cut]] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    own_files: list[Feed] = field(default_factory=list)
    purposes: dict[str, str] = field(default_factory=dict)  # what messages call each


class Shipment:
    def __init__(self, checked: Checked, plan: Plan, fleet: Fleet, events: Events) -> None:
        assert checked.experiment
        self._checked, self._experiment, self._fleet, self._events = checked, checked.experiment, fleet, events
        self._entities, self._workers, self._own = (
            plan.topology.entities,
            plan.topology.workers(),
            DeviceData(plan, fleet),
        )
        self._cutter = functools.cache(lambda dataset: Cutter(dataset, self._experiment.seed))
        self._cutting = threading.Lock()
        self._loads: dict[str, Load] = {}
        self._trained: dict[Feed, list[Cut]] = {}
        self._sums: dict[Feed, Measurement | None] = {}  # None where a device holds them back

    def ship(self, start: Start) -> dict[str, Any]:
        """Returns what the main server needs to know of it all."""
        pieces = {}
        for phase in self._experiment.phases:
            for stream in phase.streams:
                key, feed = f"{phase.name}/{stream.source}", self._feed(phase, stream)
                data = phase.data.for_stream(stream)
                cut = Cut(data, stream.start, stream.stop, stream.is_shuffled, stream.is_in_file_order)
                pieces[key] = self._add_piece(stream.source, feed, cut)
                if stream.held and phase.validation_file:
                    whole = Cut(replace(data, is_mixed=False, skew=None, set_aside=None), *stream.held, False)
                    file = self._checked.feeds[phase.name, VALIDATION]
                    pieces[f"{key}/held"] = self._add_piece(stream.source, (file, None), whole)
                elif stream.held:
                    source = data if stream.holds_set_aside else replace(data, set_aside=None)
                    held = Cut(source, *stream.held, False, is_set_aside=stream.holds_set_aside)
                    pieces[f"{key}/held"] = self._add_piece(stream.source, feed, held)
                models = [phase.adapt(self._workers[name].model) for name in stream.workers]
                if feed[1] and phase.trains and any(model.may_measure_hooks for model in models):
                    blocks = in_whole_blocks(cut)
                    if blocks.start < blocks.stop:
                        pieces[f"{key}/statistics"] = self._add_piece(stream.source, feed, blocks)
                if phase.trains and not data.is_raw:
                    self._trained.setdefault(feed, []).append(cut)
        files = {
            kind: {team: self._add_file(path) for team, path in getattr(start, kind).items()}
            for kind in ("weights", "checkpoints")
        }
        on_each(self._loads, self._ship_to, "the data did not reach every source, so nothing was run")
        fits, latest = {}, dict[str, Any]()
        for phase in self._experiment.phases:  # data that is only scored goes by what was trained on before
            latest = fits[phase.name] = latest | self._fits(phase, latest)
        return {"pieces": pieces, "fits": fits, "record": start.record, **files}

    def _feed(self, phase: Phase, stream: Stream) -> Feed:
        return self._checked.feeds[phase.name, stream.source], stream.source if self._entities[
            stream.source
        ].file else None

    def _add_piece(self, source: str, feed: Feed, cut: Cut) -> str:
        data = cut.data
        is_skewed = data.skew and cut.start < data.skew.rows
        skew = [to_json(data.skew), data.shuffle] if is_skewed else None
        order = [data.is_mixed, skew, cut.is_shuffled, to_json(data.set_aside), cut.is_set_aside]
        seed = self._experiment.seed if any(order) else None
        if any(order):
            order += [cut.is_in_file_order, data.overlap, data.holdout if data.overlap else None]
        name = short_hash([feed[0].name, feed[0].classes, data.classes, data.width, cut.start, cut.stop, order, seed])
        load = self._loads.setdefault(self._entities[source].device, Load())
        load.pieces[name] = feed, cut
        if feed[1]:
            load.own_files.append(feed)
        load.purposes[name] = f"the piece of {source} with rows {cut.start} to {cut.stop}"
        return name

    def _add_file(self, path: Path) -> str:
        load, name = self._loads.setdefault(self._entities[MAIN_SERVER].device, Load()), file_hash(path)
        load.files[name] = path
        load.purposes[name] = f"the copy of {path}"
        return name

    def _ship_to(self, device: str) -> None:
        load, connection = self._loads[device], self._fleet.connections[device]
        datasets = [dataset.name for dataset, _ in load.own_files]
        kept = connection.call(data_cache.keep_data, [*load.pieces, *load.files], datasets, SPARE_DATA_BYTES)
        missing = kept["missing"]
        if kept["changed"]:
            what = some(load.purposes[name] for name in kept["changed"])
            self._events.warning(
                f"{device}: {what} had changed there, so it is replaced. If that recurs, check the disk"
            )
        for feed in dict.fromkeys(load.own_files):
            cuts = {name: cut for name, (each, cut) in load.pieces.items() if each == feed and name in missing}
            trained = self._trained.get(feed, [])
            self._sums[feed] = self._own.cut(str(feed[1]), feed[0], self._experiment.seed, cuts, trained)
            if trained and not self._sums[feed]:
                cause = f"{feed[1]} trains on too few rows of its own file to tell their statistics"
                self._events.warning(f"{cause}. The rows are trained on, but do not count in scaling")
        for name in missing:
            if name in load.files:
                self._send(device, name, load.files[name])
            elif not load.pieces[name][0][1]:
                (dataset, _), cut = load.pieces[name]
                # Beside the cache, since the system's temporary folder may be in memory.
                with tempfile.NamedTemporaryFile(dir=locations.cache("data")) as scratch:
                    with self._cutting:
                        scratch.writelines(self._cutter(dataset).content(cut))
                    scratch.flush()
                    self._send(device, name, Path(scratch.name))

    def _send(self, device: str, name: str, path: Path) -> None:
        file, connection = File.of(path), self._fleet.connections[device]
        send(connection, self._events, "data", data_cache.put_data, [file], name=name, digest=file.sha256)

    def _fits(self, phase: Phase, earlier: dict[str, Any]) -> dict[str, Any]:
        """For each model, the statistics of the rows that training streams from the phase's files."""
        feeds = [
            feed for feed in dict.fromkeys(self._feed(phase, each) for each in phase.streams) if feed in self._trained
        ]
        for feed in (feed for feed in feeds if feed not in self._sums):
            self._sums[feed] = self._cutter(feed[0]).measure(self._trained[feed])
        measured = [sums for feed in feeds if (sums := self._sums[feed])]
        workers = [self._workers[name] for each in phase.streams for name in each.workers]
        if phase.trains and (sources := [source for _, source in feeds if source]):
            for worker in (each for each in workers if each.model.name not in earlier):
                has_weights = worker.weights_name in self._checked.initial_weights
                require_statistics(phase.adapt(worker.model), has_weights, sources, are_any=bool(measured))
        if not measured:
            return {}
        statistics = Statistics(combine(measured), phase.data.features)
        models = {worker.model.name: worker.model for worker in workers}
        return {name: statistics.fit(model) for name, model in models.items()}
