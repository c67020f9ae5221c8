"""The phases that a private group takes part in."""

import itertools
from pathlib import Path

from orchestrator.compiler.data.phase_data import place_of
from orchestrator.compiler.experiment.phases import Feeds
from orchestrator.compiler.privacy.holdings import Holdings
from orchestrator.compiler.privacy.start import charges_in, holdings_in
from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.domain.topology import Group
from orchestrator.protocol.tensor_files import weights_notes
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.wording import some


class PrivatePhases:
    """Mistakes are added to the cluster's."""

    def __init__(
        self, cluster: Cluster, experiment: Experiment, group: Group, feeds: Feeds, weights: Path | None
    ) -> None:
        """`weights` are those that it starts from."""
        self._cluster, self._experiment, self._group = cluster, experiment, group
        self._feeds, self._weights = feeds, weights
        self._known_classes = tuple(weights_notes(weights.read_bytes()).get("classes", ())) if weights else ()
        self._report = cluster.document.report
        self._holdings = holdings = Holdings(cluster, experiment, group)
        self._members, self._streams, self._file = holdings.members, holdings.streams, holdings.file
        self._unprotected = f"which the `privacy` of {group.name} does not protect"
        self._only_unmoved = f"the `privacy` of {group.name} protects only rows that stay with one participant"

    def check(self) -> None:
        pairs = zip(self._cluster.phases, self._experiment.phases, strict=True)
        own = [(draft, phase) for draft, phase in pairs if self._streams(phase)]
        trained = [phase for _, phase in own if phase.trains]
        for draft, phase in own:
            if phase.trains:
                self._check_training(draft, phase)
                self._check_classes(draft, phase)
                self._check_triggers(draft, phase, trained)
                self._check_shared_rows(draft, phase)
                self._check_moved_rows(draft, phase, trained[: trained.index(phase)])
                self._check_earlier_runs(draft, phase)
                self._note_series(draft, phase)
            self._note_scores(draft, phase, trained)

    def _check_training(self, draft: PhaseDraft, phase: Phase) -> None:
        group = self._group
        if not group.draws_rounds(phase.rounds):
            cause = f"{group.name} has `privacy`, which needs rounds that each draw their participants afresh"
            self._report(draft.path, cause, "give the phase `rounds`")
        if phase.participant_holdout:
            cause = f"this would publish scores on each participant's own rows, {self._unprotected}"
            self._report((*draft.path, "participant_holdout"), cause, "use `validation_data`")
        for model in dict.fromkeys(phase.adapt(member.model) for member in self._members.values()):
            if model.has_fitted_loss:
                place = (*draft.path, "loss") if phase.loss else ("models", model.name, "loss")
                cause = f"{model.loss.type} takes statistics of all the training rows, {self._unprotected}"
                self._report(place, cause, "use mse or cross_entropy")

    def _check_classes(self, draft: PhaseDraft, phase: Phase) -> None:
        """The weights hold the names of the classes, and one participant alone may have a class."""
        assert self._cluster.experiment
        classes, written = phase.data.classes, draft.spec.data or self._cluster.experiment.data
        if classes in (self._known_classes, tuple(map(str, range(len(classes))))) or isinstance(written.classes, list):
            return
        datasets = [self._feeds.get((phase.name, stream.source)) for stream in self._streams(phase)]
        if any(dataset and not dataset.is_one_hot for dataset in datasets):
            cause = f"the weights would name the classes that were found in the rows, {self._unprotected}"
            self._report(place_of(draft), cause, "list them in the data's `classes`, as in [cat, dog]")

    def _check_triggers(self, draft: PhaseDraft, phase: Phase, trained: list[Phase]) -> None:
        has_public_rows = phase.validation_file and not any(self._validates_on(phase, each) for each in trained)
        for key, trigger in phase.controls.by_key().items():
            if any(part.loss_below is not None for part in trigger.parts()):
                cause = f"`loss_below` goes by the training loss, {self._unprotected}"
                self._report((*draft.path, key), cause, "count rounds, or use `score_above` with `validation_data`")
            elif (trigger.watches_score or trigger.watches_improvement) and not (
                has_public_rows and phase.controls.validate
            ):
                cause = f"this would choose weights by their scores on participants' rows, {self._unprotected}"
                fix = "count rounds, or give the phase `validation` and, as `validation_data`, a file of public rows"
                self._report((*draft.path, key), cause, fix)

    def _check_shared_rows(self, draft: PhaseDraft, phase: Phase) -> None:
        """A row that several participants hold would move the weights by several times `clip`."""
        protects = f"and the `privacy` of {self._group.name} protects only rows that one participant holds"
        streams = self._streams(phase)
        for stream in streams:
            fed = [name for name in stream.workers if name in self._members]
            if len(fed) > 1 and self._cluster.entities[stream.source].policy == "casting":
                cause = f"{stream.source} casts the same rows to {some(fed)}, {protects}"
                self._report((*draft.path, "streams"), cause, f"remove the `policy` of {stream.source}")
        in_order = sorted(streams, key=lambda stream: (self._file(phase, stream), stream.start))
        for one, other in itertools.pairwise(in_order):
            # A file on a device has no rows until the run has read it.
            is_whole_twice = self._cluster.entities[one.source].file and one.stop == other.stop
            if self._file(phase, one) == self._file(phase, other) and (is_whole_twice or _overlap(one, other)):
                cause = f"{one.source} and {other.source} stream some of the same rows, {protects}"
                self._report((*draft.path, "streams"), cause, "give them `rows` that do not overlap")

    def _check_moved_rows(self, draft: PhaseDraft, phase: Phase, earlier: list[Phase]) -> None:
        """Epsilon adds up over the phases only for rows that stay together in all of them."""
        for before in earlier:
            held = [(self._file(before, each), self._holdings.of(before, each)) for each in self._streams(before)]
            for stream in self._streams(phase):
                own_file, holding = self._file(phase, stream), self._holdings.of(phase, stream)
                if any(file == own_file and holding.parts_rows_of(each) for file, each in held):
                    file = self._holdings.file_as_written(phase, stream)
                    cause = f"this deals out the rows of {file} otherwise than {before.name} does"
                    fix = "give both phases the same `data`, `split` and streams"
                    self._report(draft.path, f"{cause}, and {self._only_unmoved}", fix)
                    return

    def _check_earlier_runs(self, draft: PhaseDraft, phase: Phase) -> None:
        """The same holds for the private runs behind its first weights, whose epsilon it adds to."""
        if not self._weights or not charges_in(self._weights):
            return
        earlier, notes = holdings_in(self._weights), {}
        for stream in self._streams(phase):
            if (phase.name, stream.source) not in self._feeds:  # Its rows are not known until the run starts.
                continue
            holding, file = self._holdings.of(phase, stream), self._holdings.file_as_written(phase, stream)
            of_file = [each for each in earlier if each.file == holding.file]
            if before := next(filter(holding.parts_rows_of, of_file), None):
                cause = f"this deals out the rows of {file} otherwise than the run behind its first `weights` did"
                fix = f"split them as that run did, which was {before.split}, with the same `holdout` and streams"
                self._report(draft.path, f"{cause}, and {self._only_unmoved}", fix)
                return
            if holding.order and not of_file:
                notes[file] = f"the first `weights` do not say who held the rows of {file}, if they were trained on"
        for text in notes.values():
            self._cluster.document.note(draft.path, f"{text}. Across runs, {self._only_unmoved}")

    def _note_series(self, draft: PhaseDraft, phase: Phase) -> None:
        if phase.data.overlap and any(self._holdings.of(phase, stream).order for stream in self._streams(phase)):
            text = f"the rows are windows on a series, so several participants of {self._group.name} hold one value"
            self._cluster.document.note(draft.path, f"{text}. Epsilon covers a participant's windows, and no value")

    def _note_scores(self, draft: PhaseDraft, phase: Phase, trained: list[Phase]) -> None:
        if any(self._scores_own_rows(phase, training) for training in trained):
            text = f"{phase.name} scores participants' own rows, and the `privacy` of {self._group.name}"
            self._cluster.document.note(draft.path, f"{text} does not cover those scores")

    def _scores_own_rows(self, phase: Phase, training: Phase) -> bool:
        """A held-out row is still a participant's if it is in a source's own file, or a column says whose it is."""
        if phase.trains and not phase.controls.validate:
            return False
        if phase.validation_file:
            return self._validates_on(phase, training)
        rows_have_owners = bool(training.data.split and training.data.split.by)
        for scored, trained in itertools.product(self._streams(phase), self._streams(training)):
            if self._file(phase, scored) != self._file(training, trained):
                continue
            if rows_have_owners or self._cluster.entities[scored.source].file:
                return True
            if not phase.trains and _overlap(scored, trained):
                return True
        return False

    def _validates_on(self, phase: Phase, training: Phase) -> bool:
        """Whether its `validation_data` is the file of that phase."""
        local_file = self._holdings.local_file
        return local_file(phase.validation_file or "") == local_file(training.data.path)


def _overlap(one: Stream, other: Stream) -> bool:
    return one.start < other.stop and other.start < one.stop
