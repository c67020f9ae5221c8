"""The numbers by which runs are compared."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.protocol.record import SCORE_KINDS, OwnScores, PhaseRecord, RunRecord, Scores


@dataclass(frozen=True)
class Measure:
    key: str  # as in JSON and CSV, such as test.accuracy
    title: str = field(compare=False)
    score: str = field(default="", compare=False)  # the name of its kind of score, if it is one
    is_headline: bool = field(default=False, compare=False)  # whether the terminal and the page show it
    is_epsilon: bool = field(default=False, compare=False)


Measured = Iterator[tuple[Measure, float | None]]


def measures_of(record: RunRecord) -> dict[Measure, float]:
    """The last phase's come first. A number that is not finite counts as missing."""
    is_tested = any(phase.type != "training" or phase.validation for phase in record.phases)
    found = [pair for phase in reversed(record.phases) for pair in _of_phase(phase, is_tested)]
    found += _of_groups(record)
    if not record.resumes:  # Its seconds are those of the last attempt alone.
        found.append((Measure("seconds", "Seconds", is_headline=True), (record.job or record).seconds))
    return {measure: value for measure, value in found if value is not None and math.isfinite(value)}


def _of_phase(phase: PhaseRecord, is_tested: bool) -> Measured:
    # A training phase's own scores are those of weights on their way, so they only stand in for better ones.
    yield from _scores([phase.name], phase, is_headline=phase.type != "training" or not is_tested)
    for name, vote in phase.votes.items():
        yield from _scores([phase.name, "vote", *_told_apart(name, phase.votes)], vote, is_headline=True)
    for team in phase.validation:
        if validation := phase.kept_validation(team):
            path = [phase.name, "validation", *_told_apart(team, phase.validation)]
            yield from _scores(path, validation, is_headline=True)
    for name, group in phase.groups.items():
        if group.own_rows:
            yield from _own_scores([phase.name, "own_rows", *_told_apart(name, phase.groups)], group.own_rows)
    for name, value in phase.counters.items():
        yield Measure(f"{phase.name}.counters.{name}", name), value


def _scores(path: list[str], part: Scores, is_headline: bool) -> Measured:
    scores = part.scores()
    headlines = [key for key in scores if key != "loss" and SCORE_KINDS[key].is_headline][:2] or ["loss"]
    for key, value in scores.items():
        title = f"{SCORE_KINDS[key].title}, {' '.join(path)}"
        yield Measure(".".join([*path, key]), title, key, is_headline and key in headlines), value


def _own_scores(path: list[str], own: OwnScores) -> Measured:
    phase, _, *group = path
    for key, spread in own.scores.items():
        figures = {"mean": spread.mean, "deviation": spread.deviation, "p10": spread.p10, "min": spread.min}
        for name, value in figures.items():
            title = f"{SCORE_KINDS[key].title} on own rows, {' '.join([phase, *group])}"
            yield Measure(".".join([*path, key, name]), title, key, name == "mean" and key == "accuracy"), value


def _of_groups(record: RunRecord) -> Measured:
    for name, group in record.groups.items():
        prefix = "".join(f"{each}." for each in _told_apart(name, record.groups))
        of = f", {name}" if prefix else ""
        yield Measure(f"{prefix}rounds", f"Rounds{of}"), group.rounds
        yield Measure(f"{prefix}bytes", f"Bytes{of}"), group.bytes_up + group.bytes_down
        yield Measure(f"{prefix}epsilon", f"Epsilon{of}", is_headline=True, is_epsilon=True), group.epsilon


def _told_apart(name: str, among: Mapping[str, object]) -> list[str]:
    """The only team of a phase goes without its name, so that runs compare whatever they call it."""
    return [name] if len(among) > 1 else []
