"""A study's table in words, as the terminal and the page both show it."""

from dataclasses import dataclass

from orchestrator.protocol.record import SCORE_KINDS
from orchestrator.results.study.curves import UNITS
from orchestrator.results.study.measures import Measure
from orchestrator.results.study.rows import Row
from orchestrator.results.study.study import Study
from orchestrator.results.study.table import TableRow, ToTarget
from orchestrator.spec.plain_values import value_text
from orchestrator.wording import epsilon_text, figure, size

_MEASURES_SHOWN = 6


@dataclass(frozen=True)
class Cell:
    text: str
    is_lacking: bool = False  # it stands for fewer runs than were planned


@dataclass(frozen=True)
class ShownTable:
    keys: list[str]  # the titles of the first columns, which are text
    titles: list[str]  # of the others
    rows: list[list[Cell]]
    measures: list[Measure]
    caption: str


def shown_table(study: Study) -> ShownTable:
    headlines = [measure for measure in study.measures if measure.is_headline]
    # The scores of many lone workers give way to what all runs have.
    scores = [measure for measure in headlines if measure.score][:_MEASURES_SHOWN]
    measures = [*scores, *(measure for measure in headlines if not measure.score)]
    titles = ["Runs", *(measure.title for measure in measures)]
    caption = "Mean ± sample standard deviation over the seeds."
    if study.target is not None:
        plot = study.plot
        titles.append(f"{UNITS[plot.along].capitalize()} to {_target_text(study.target, plot.score)}")
        caption += f" The target is for the {plot.subject[0].lower()}{plot.subject[1:]} in {plot.phase}."
    rows = []
    for group, row in zip(study.groups, study.table, strict=True):
        cells = [Cell(value_text(row.settings[key])) for key in study.keys]
        cells.append(Cell(f"{row.runs} of {row.planned}", True) if row.runs < row.planned else Cell(str(row.runs)))
        cells += [_epsilon(group, measure) if measure.is_epsilon else _over_seeds(row, measure) for measure in measures]
        rows.append(cells if study.target is None else [*cells, _to_target(row.target, row.runs)])
    return ShownTable(list(study.keys.values()), titles, rows, measures, caption)


def number_text(numbers: list[float], measure: Measure) -> str:
    """A number, or a mean with its deviation."""
    if measure.is_epsilon:
        return " ± ".join(map(epsilon_text, numbers))
    if measure.score and SCORE_KINDS[measure.score].is_share:
        return " ± ".join(f"{100 * number:.2f}" for number in numbers) + "%"
    return " ± ".join(f"{number:,.2f}" if measure.key == "seconds" else figure(float(number)) for number in numbers)


def _target_text(target: float, score: str) -> str:
    return f"{100 * target:g}%" if SCORE_KINDS[score].is_share else f"{target:g}"


def _over_seeds(row: TableRow, measure: Measure) -> Cell:
    if not (found := row.scores.get(measure.key)):
        return Cell("-")
    text = number_text([found.mean] if found.std is None else [found.mean, found.std], measure)
    return Cell(text) if found.n == row.runs else Cell(f"{text} (of {found.n})", True)


def _epsilon(row: Row, measure: Measure) -> Cell:
    """The largest, since a mean would not hold for a run that repeated rounds after a fault."""
    if not (spent := [run.measures[measure] for run in row.counted if measure in run.measures]):
        return Cell("-")
    least, most = epsilon_text(min(spent)), epsilon_text(max(spent))
    return Cell(most if least == most else f"up to {most}")


def _to_target(found: ToTarget | None, runs: int) -> Cell:
    if not found:
        return Cell("-")

    def amount(number: float) -> str:
        if found.unit == "bytes":
            return size(number)
        if found.unit == "seconds":
            return f"{number:,.2f}"
        return f"{number:,.0f}" if number == int(number) and found.std is None else f"{number:,.1f}"

    total = len(found.reached) + len(found.missed)
    if found.mean is not None:
        text = amount(found.mean) if found.std is None else f"{amount(found.mean)} ± {amount(found.std)}"
        return Cell(text) if total == runs else Cell(f"{text} (of {total})", True)
    if not found.reached:
        return Cell(f"not within {amount(min(found.missed))}", True)
    median = "" if found.median is None else f"median {amount(found.median)}; "
    return Cell(f"{median}{len(found.missed)} of {total} not within {amount(min(found.missed))}", True)
