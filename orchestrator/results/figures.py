"""A record's figures in the forms that tables, charts and data frames share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.protocol.record import SCORE_KINDS, PhaseRecord, RunRecord, Scores
from orchestrator.results.privacy.spending import privacy_sentences
from orchestrator.templating import render
from orchestrator.wording import count, figure, size, some

_CLASS_SHARES = ("precision", "recall", "f1")
_STRETCHES_SHOWN = 8


@dataclass(frozen=True)
class Curve:
    phase: str
    name: str  # of a worker, or for a validation perhaps a group
    split: Literal["train", "validation"]
    figure: str
    points: list[tuple[int, float]]  # by iteration
    rounds: list[int | None] = field(default_factory=list)  # that of each point, for a validation

    def by_round(self) -> list[tuple[int, float]]:
        """The last point of each round. Empty if it has no rounds."""
        if not any(self.rounds):
            return []
        pairs = zip(self.rounds, self.points, strict=True)
        return list({number: value for number, (_, value) in pairs if number is not None}.items())


def curves(record: RunRecord) -> list[Curve]:
    found = []
    for phase in (each for each in record.phases if each.type == "training"):
        for name, worker in phase.workers.items():
            found.append(Curve(phase.name, name, "train", "loss", worker.curve))
        for name, validations in phase.validation.items():
            for key in scores_in(validations):
                scored = [each for each in validations if key in each.scores()]
                points = [(each.iteration, each.scores()[key]) for each in scored]
                found.append(Curve(phase.name, name, "validation", key, points, [each.round for each in scored]))
    return [curve for curve in found if curve.points]


def scores_in(parts: Sequence[object]) -> list[str]:
    """The names of the scores that any of them has."""
    names = {name for part in parts if isinstance(part, Scores) for name in part.scores()}
    return [name for name in SCORE_KINDS if name in names]


def shown(value: float | None, key: str = "") -> str:
    if value is None:
        return ""
    is_share = SCORE_KINDS[key].is_share if key in SCORE_KINDS else key in _CLASS_SHARES
    return f"{value:.1%}" if is_share else figure(value)


def headline(record: RunRecord) -> list[tuple[str, str]]:
    """The scores of the last phase that has any, then what the run did."""
    tiles = []
    if scored := [phase for phase in record.phases if phase.scores()]:
        phase = scored[-1]
        scores = phase.scores()
        keys = sorted((key for key in scores if SCORE_KINDS[key].is_headline), key=lambda key: key == "loss")
        name = f"last epoch of {phase.name}" if phase.best else phase.name
        tiles += [(f"{SCORE_KINDS[key].title}, {name}", shown(scores[key], key)) for key in keys[:3]]
    if record.phases:
        tiles.append(("Batches done", figure(sum(phase.batches.done for phase in record.phases))))
        are_complete = all(phase.complete for phase in record.phases)
        title = "Batches lost" if are_complete else "Batches sent but not done"
        tiles.append((title, figure(sum(phase.batches.lost for phase in record.phases))))
    if seconds := record.job.seconds if record.job else record.seconds:
        tiles.append(("Seconds", f"{seconds:,.1f}"))
    return tiles


def settings_text(settings: dict[str, object]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())


def absences(phase: PhaseRecord) -> list[str]:
    """A sentence for each way in which the phase went without someone."""
    sentences = []
    if phase.absent:
        verb = "was" if len(phase.absent) == 1 else "were"
        how = "away at its end" if phase.type == "training" else "left out"
        sentences.append(f"{some(phase.absent, 20)} {verb} {how}")
    if phase.unscored:
        sentences.append(f"no worker that was present could predict {count(phase.unscored, 'row')}")
    for name, group in phase.groups.items():
        for member, stretches in group.missed.items():
            sentences.append(f"{member} missed {_rounds(stretches)} of {name}")
    return sentences


def _rounds(stretches: list[tuple[int, int]]) -> str:
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in stretches]
    total = sum(last - first + 1 for first, last in stretches)
    if len(texts) > _STRETCHES_SHOWN:
        return f"{total:,} rounds ({', '.join(texts[:_STRETCHES_SHOWN])}, ...)"
    return f"{'round' if total == 1 else 'rounds'} {', '.join(texts)}"


def render_page(template: str, **values: object) -> bytes:
    helpers = {
        "titles": {name: kind.title for name, kind in SCORE_KINDS.items()},
        "scores_in": scores_in,
        "shown": shown,
        "headline": headline,
        "absences": absences,
        "privacy_sentences": privacy_sentences,
        "settings_text": settings_text,
        "size": size,
        "some": some,
    }
    return render(f"report/{template}", **helpers, **values)
