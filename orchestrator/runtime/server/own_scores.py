"""Each participant's scores on held-out rows of its own, as a table and as their spread. No I/O here."""

import csv
import io
import math
from dataclasses import dataclass

from orchestrator.protocol.record import SCORE_KINDS, OwnScores, Spread
from orchestrator.protocol.reports import Validated
from orchestrator.runtime.server.scores import scores


@dataclass(frozen=True)
class Scored:
    participant: int
    samples: int
    scores: dict[str, float]
    worker: str = ""  # unless members take turns to run the participants

    @classmethod
    def of(cls, participant: int, samples: int, result: Validated, worker: str) -> "Scored":
        found = scores([result.scores]) | {"loss": result.loss.loss / result.loss.rows if result.loss.rows else None}
        return cls(participant, samples, {name: value for name, value in found.items() if value is not None}, worker)


def summarised(table: list[Scored]) -> OwnScores:
    spreads = {
        name: spread([(each.scores[name], each.samples) for each in table if name in each.scores])
        for name in _names(table)
    }
    return OwnScores(participants=len(table), samples=sum(each.samples for each in table), scores=spreads)


def spread(weighted: list[tuple[float, int]]) -> Spread:
    """A value that is not a number has no place in an order, so it leaves no figure a number."""
    values = sorted(value for value, _ in weighted)
    if any(map(math.isnan, values)):
        values = [math.nan] * len(values)
    mean = sum(values) / len(values)
    return Spread(
        participants=len(values),
        mean=mean,
        weighted_mean=sum(value * rows for value, rows in weighted) / sum(rows for _, rows in weighted),
        deviation=math.sqrt(sum((value - mean) * (value - mean) for value in values) / len(values)),
        min=values[0],
        p10=_quantile(values, 0.1),
        p25=_quantile(values, 0.25),
        median=_quantile(values, 0.5),
        p75=_quantile(values, 0.75),
        p90=_quantile(values, 0.9),
        max=values[-1],
    )


def as_csv(table: list[Scored]) -> bytes:
    text = io.StringIO()
    columns = ["participant", *(["worker"] if any(each.worker for each in table) else []), "samples", *_names(table)]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(vars(each) | each.scores for each in table)
    return text.getvalue().encode()


def _names(table: list[Scored]) -> list[str]:
    return [name for name in SCORE_KINDS if any(name in each.scores for each in table)]


def _quantile(ordered: list[float], share: float) -> float:
    """Between the two nearest values, as NumPy's default is."""
    place = share * (len(ordered) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low if low == high else low + (high - low) * (place % 1)
