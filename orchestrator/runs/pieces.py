"""Which pieces of which files an experiment's sources stream."""

from dataclasses import dataclass, replace

from orchestrator.compiler.build import Checked
from orchestrator.compiler.experiment.phases import VALIDATION
from orchestrator.datasets.cutting import Cut
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.private.statistics import in_whole_blocks
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.storage import short_hash


@dataclass(frozen=True)
class Feed:
    """A data file that is streamed from."""

    dataset: Dataset
    owner: str | None = None  # the source whose own file it is; None for one on the operator's machine


@dataclass(frozen=True)
class Piece:
    source: str
    feed: Feed
    cut: Cut
    seed: int

    @property
    def name(self) -> str:
        """A hash of all that its content depends on, so that a device which has it is not sent it again."""
        cut, data, dataset = self.cut, self.cut.data, self.feed.dataset
        is_split = data.split and cut.start < data.split.rows
        split = [to_json(data.split), data.shuffle] if is_split else None
        order = [data.is_mixed, split, cut.is_shuffled, to_json(data.set_aside), cut.is_set_aside]
        seed = None
        if any(order):
            seed = self.seed
            order += [cut.is_in_file_order, data.overlap, data.holdout if data.overlap else None]
        if data.spared:
            order += [data.spared, data.holdout]
        return short_hash([dataset.name, dataset.classes, data.classes, data.width, cut.start, cut.stop, order, seed])

    def describe(self) -> str:
        return f"the piece of {self.source} with rows {self.cut.start} to {self.cut.stop}"


class Pieces:
    def __init__(self, checked: Checked, experiment: Experiment) -> None:
        self._checked = checked
        self._seed = experiment.rows_seed
        self._workers = checked.cluster.workers()
        self.by_key: dict[str, Piece] = {}  # as the main server asks for them
        self.trained: dict[Feed, list[Cut]] = {}  # the rows whose statistics the models get
        for phase in experiment.phases:
            for stream in phase.streams:
                self._add(phase, stream)

    def feed(self, phase: Phase, stream: Stream) -> Feed:
        is_own = self._checked.cluster.entities[stream.source].file
        return Feed(self._checked.feeds[phase.name, stream.source], stream.source if is_own else None)

    def _add(self, phase: Phase, stream: Stream) -> None:
        key = f"{phase.name}/{stream.source}"
        feed = self.feed(phase, stream)
        data = phase.data.for_stream(stream)
        cut = Cut(data, stream.start, stream.stop, stream.is_shuffled, stream.is_in_file_order)
        piece = self.by_key[key] = Piece(stream.source, feed, cut, self._seed)
        if held := self._held(phase, stream, piece):
            self.by_key[f"{key}/held"] = held
        if own_rows := sum(stream.own_shares):
            own = Cut(data, stream.own_start, stream.own_start + own_rows, is_shuffled=False)
            self.by_key[f"{key}/own"] = replace(piece, cut=own)
        models = (phase.adapt(self._workers[name].model) for name in stream.workers)
        if feed.owner and phase.trains and any(model.may_measure_hooks for model in models):
            blocks = in_whole_blocks(cut)
            if blocks.start < blocks.stop:
                self.by_key[f"{key}/statistics"] = replace(piece, cut=blocks)
        if phase.trains and not data.is_raw:
            self.trained.setdefault(feed, []).append(cut)

    def _held(self, phase: Phase, stream: Stream, piece: Piece) -> Piece | None:
        """The rows that the stream's workers validate on."""
        if not stream.held:
            return None
        start, stop = stream.held
        data = piece.cut.data
        if phase.validation_file:
            in_file_order = replace(data, is_mixed=False, split=None, set_aside=None)
            feed = Feed(self._checked.feeds[phase.name, VALIDATION])
            return replace(piece, feed=feed, cut=Cut(in_file_order, start, stop, is_shuffled=False))
        if not stream.holds_set_aside:
            data = replace(data, set_aside=None)
        return replace(piece, cut=Cut(data, start, stop, is_shuffled=False, is_set_aside=stream.holds_set_aside))
