"""What a report was asked to show, checked against what its runs have."""

import math
import typing
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from orchestrator.errors import UsageError
from orchestrator.protocol.record import SCORE_KINDS
from orchestrator.results.study.curves import Along, Plot
from orchestrator.results.study.naming import endings
from orchestrator.results.study.rows import Row, StudyRun
from orchestrator.spec.document import suggest
from orchestrator.spec.grid import read_axes
from orchestrator.spec.overrides import plain_value
from orchestrator.spec.plain_values import identity, value_text
from orchestrator.spec.settings import GivenSettings

_ALONG: tuple[Along, ...] = typing.get_args(Along)
_USUAL_SCORES = ("accuracy", "detection_rate", "mae", "perplexity", "loss")
NO_CURVES = (
    "no complete run has a validation to draw or to hold against a target. Add `validation` to a training phase."
)


class Choices(TypedDict, total=False):
    """The options of `deploy report`."""

    score: str | None
    by: str | None
    target: float | None
    where: GivenSettings | None
    phase: str | None
    team: str | None


def rows_where(rows: list[Row], where: GivenSettings | None) -> list[Row]:
    """A key may be given by its last words."""
    keys = list(rows[0].settings)
    chosen = rows
    for axis in read_axes(where, "--where"):
        matches = [axis.key] if axis.key in keys else [key for key in keys if axis.key in endings(key)]
        if len(matches) != 1:
            fix = f"use one of {', '.join(matches or keys)}" if keys else "drop it"
            raise UsageError(f"--where {axis.key}: that is not one setting in which the runs differ: {fix}.")
        key = matches[0]
        present = {identity(row.settings[key]): value_text(row.settings[key]) for row in rows}
        wanted: set[str] = set()
        for value in map(plain_value, axis.values):
            found = {each for each, text in present.items() if each == identity(value) or text == value}
            if not found:
                has = "; ".join(list(present.values())[:16])
                raise UsageError(f"--where {axis.key}: no run has {value_text(value)}. They have: {has}.")
            wanted |= found
        chosen = [row for row in chosen if identity(row.settings[key]) in wanted]
    if not chosen:
        raise UsageError("no run has all that --where asks for. Ask for less.")
    return chosen


def choose_plots(runs: Sequence[StudyRun], choices: Choices) -> list[Plot]:
    """The first is the one for a figure or a target. The others fill in what was not chosen."""
    phases = list(dict.fromkeys(phase for run in runs for phase in run.validations))
    if not phases:
        if any(value is not None for option, value in choices.items() if option != "where"):
            raise UsageError(NO_CURVES)
        return []
    phase = _choose("--phase", choices.get("phase"), phases[::-1])[0]
    teams = list(dict.fromkeys(team for run in runs for team in run.validations.get(phase, {})))
    of_several = [team for run in runs if len(own := run.validations.get(phase, {})) > 1 for team in own]
    team = _choose("--team", choices.get("team"), list(dict.fromkeys([*of_several, *teams])))[0]
    base = Plot(phase, team if of_several else None, "loss", "iteration")

    def has_points(plot: Plot) -> bool:
        return any(plot.points(run) for run in runs)

    known = dict.fromkeys([*_USUAL_SCORES, *SCORE_KINDS])
    possible = (replace(base, score=key, on_own_rows=is_own) for is_own in (False, True) for key in known)
    by_name = {plot.name: plot for plot in possible if has_points(plot)}
    base, *others = (by_name[name] for name in _choose("--score", choices.get("score"), list(by_name)))
    others = [plot for plot in others if SCORE_KINDS[plot.score].is_charted]
    available = [along for along in _ALONG if has_points(replace(base, along=along))]
    if not choices.get("by") and "round" in available:
        # Rounds say more than iterations, unless some runs have none.
        has_all = all(replace(base, along="round").points(run) for run in runs if base.points(run))
        available.remove("iteration" if has_all else "round")
    for along in _ALONG:
        if choices.get("by") == along and along not in available:
            cause = replace(base, along=along).why_missing(runs)
            raise UsageError(f"--by {along}: no run has such a curve ({cause}). Use one of {', '.join(available)}.")
    axes = _choose("--by", choices.get("by"), available)
    return [replace(plot, along=along) for plot in (base, *others) for along in axes]


def require_reachable(plot: Plot, target: float) -> None:
    kind = SCORE_KINDS[plot.score]
    if kind.better is None:
        raise UsageError(f"--target: {plot.score} is better neither high nor low. Name another with --score.")
    if not math.isfinite(target):
        raise UsageError(f"--target is {target}. Give a number.")
    if kind.is_share and not 0 <= target <= 1:
        raise UsageError(f"--target: {plot.score} is a share from 0 to 1. Write 85% as 0.85, or name another --score.")


Name = typing.TypeVar("Name", bound=str)


def _choose(option: str, given: str | None, available: Sequence[Name]) -> list[Name]:
    """All that are available, unless one is given."""
    if not available:
        raise UsageError(NO_CURVES)
    if given is not None and given not in available:
        fix = suggest(given, available, "")
        raise UsageError(f"{option} {given}: no complete run has validations with that: {fix}")
    return [name for name in available if given in (None, name)]
