"""The phases that a private group takes part in."""

import itertools

from orchestrator.compiler.data.phase_data import place_of
from orchestrator.compiler.experiment.phases import Feeds
from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.domain.topology import Group
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.wording import some


class PrivatePhases:
    """Mistakes are added to the cluster's."""

    def __init__(self, cluster: Cluster, group: Group, feeds: Feeds, known_classes: tuple[str, ...]) -> None:
        """`known_classes` are those that its first weights name."""
        self._cluster, self._group, self._feeds, self._known_classes = cluster, group, feeds, known_classes
        self._report = cluster.document.report
        self._members = {name: worker for name, worker in cluster.workers().items() if worker.group == group}
        self._unprotected = f"which the `privacy` of {group.name} does not protect"

    def check(self, experiment: Experiment) -> None:
        own = [pair for pair in zip(self._cluster.phases, experiment.phases, strict=True) if self._streams(pair[1])]
        trained = [phase for _, phase in own if phase.trains]
        for draft, phase in own:
            if phase.trains:
                self._check_training(draft, phase)
                self._check_classes(draft, phase)
                self._check_triggers(draft, phase, trained)
                self._check_shared_rows(draft, phase)
                self._check_moved_rows(draft, phase, trained[: trained.index(phase)])
            self._note_scores(draft, phase, trained)

    def _streams(self, phase: Phase) -> list[Stream]:
        return [stream for stream in phase.streams if not self._members.keys().isdisjoint(stream.workers)]

    def _file(self, phase: Phase, stream: Stream) -> str:
        """The same text for the same file."""
        if self._cluster.entities[stream.source].file:
            return f"the file of {stream.source}"
        return phase.data.path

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
        has_public_rows = phase.validation_file and phase.validation_file not in (each.data.path for each in trained)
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
            if self._file(phase, one) == self._file(phase, other) and _overlap(one, other):
                cause = f"{one.source} and {other.source} stream some of the same rows, {protects}"
                self._report((*draft.path, "streams"), cause, "give them `rows` that do not overlap")

    def _check_moved_rows(self, draft: PhaseDraft, phase: Phase, earlier: list[Phase]) -> None:
        """Epsilon adds up over the phases only for rows that stay together in all of them."""
        for before in earlier:
            for one, other in itertools.product(self._streams(before), self._streams(phase)):
                if self._file(before, one) != self._file(phase, other):
                    continue
                is_same_order = before.data.for_stream(one) == phase.data.for_stream(other)
                is_same_cut = (one.start, one.stop, one.shares) == (other.start, other.stop, other.shares)
                is_same = is_same_cut and len(one.workers) == len(other.workers)
                if not is_same_order or (_overlap(one, other) and not is_same):
                    cause = (
                        f"this deals out the rows of {self._file(phase, other)} otherwise than {before.name} does, "
                        f"and the `privacy` of {self._group.name} protects only rows that stay with one participant"
                    )
                    self._report(draft.path, cause, "give both phases the same `data`, `split` and streams")
                    return

    def _note_scores(self, draft: PhaseDraft, phase: Phase, trained: list[Phase]) -> None:
        if any(self._scores_own_rows(phase, training) for training in trained):
            text = f"{phase.name} scores participants' own rows, and the `privacy` of {self._group.name}"
            self._cluster.document.note(draft.path, f"{text} does not cover those scores")

    def _scores_own_rows(self, phase: Phase, training: Phase) -> bool:
        """A held-out row is still a participant's if it is in a source's own file, or a column says whose it is."""
        if phase.trains and not phase.controls.validate:
            return False
        if phase.validation_file:
            return phase.validation_file == training.data.path
        rows_have_owners = bool(training.data.split and training.data.split.by)
        for scored, trained in itertools.product(self._streams(phase), self._streams(training)):
            if self._file(phase, scored) != self._file(training, trained):
                continue
            if rows_have_owners or self._cluster.entities[scored.source].file:
                return True
            if not phase.trains and _overlap(scored, trained):
                return True
        return False


def _overlap(one: Stream, other: Stream) -> bool:
    return one.start < other.stop and other.start < one.stop
