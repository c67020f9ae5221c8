"""The report's part on the participants' scores, each on held-out rows of its own."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

from orchestrator.protocol.filenames import own_scores_file
from orchestrator.protocol.record import SCORE_KINDS, SPREAD_TITLES, OwnScores, RunRecord, Validation
from orchestrator.results.report.charts import Chart, Line, line_chart
from orchestrator.results.report.partitions import MOST_BARS, participant_names

_MOST_POINTS = 200
_LINES = {"p90": "c1 dashed", "mean": "c0", "p10": "c2 dashed"}


@dataclass(frozen=True)
class ScoredParticipant:
    name: str
    samples: int
    scores: dict[str, float]


@dataclass(frozen=True)
class OwnRowsPart:
    phase: str
    group: str
    file: str
    scores: OwnScores
    charts: list[Chart]
    listed: list[ScoredParticipant]  # all of them, or none if they are many
    titles = SPREAD_TITLES


def own_rows_parts(folder: Path, record: RunRecord) -> list[OwnRowsPart]:
    parts = []
    for phase in record.phases:
        for name, group in phase.groups.items():
            if group.own_rows:
                file = own_scores_file(phase.name, name)
                charted = [key for key in group.own_rows.scores if SCORE_KINDS[key].is_charted]
                key = charted[-1] if charted else next(iter(group.own_rows.scores), "")
                scored = _scored(folder, phase.name, name)
                charts = [_ranked(scored, key), _by_round(phase.validation.get(name, []), key)]
                listed = scored if len(scored) <= MOST_BARS else []
                parts.append(OwnRowsPart(phase.name, name, file, group.own_rows, list(filter(None, charts)), listed))
    return parts


def _scored(folder: Path, phase: str, group: str) -> list[ScoredParticipant]:
    table = folder / own_scores_file(phase, group)
    if not table.is_file():
        return []
    names = participant_names(folder, phase, group)
    scored = []
    with table.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            name = names.get(int(row["participant"]), row["participant"])
            scores = {key: float(row[key]) for key in SCORE_KINDS if row.get(key)}
            scored.append(ScoredParticipant(name, int(row["samples"]), scores))
    return scored


def _ranked(scored: list[ScoredParticipant], key: str) -> Chart | None:
    values = sorted(each.scores[key] for each in scored if key in each.scores)
    if not values or not all(map(math.isfinite, values)):
        return None
    places = sorted({place * (len(values) - 1) // (_MOST_POINTS - 1) for place in range(_MOST_POINTS)})
    line = Line("participants", [(place + 1, values[place]) for place in places], "c0")
    return line_chart(f"{SCORE_KINDS[key].title} of each participant, from the lowest", [line], "participants")


def _by_round(validations: list[Validation], key: str) -> Chart | None:
    spreads = {
        each.round or 0: each.own_rows.scores[key]
        for each in validations
        if each.own_rows and key in each.own_rows.scores
    }
    if len(spreads) < 2 or not all(math.isfinite(spread.mean) for spread in spreads.values()):
        return None
    lines = [
        Line(figure, [(number, getattr(spread, figure)) for number, spread in spreads.items()], style)
        for figure, style in _LINES.items()
    ]
    return line_chart(f"{SCORE_KINDS[key].title} on own rows, by round", lines, "round")
