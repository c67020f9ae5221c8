"""The page about a study, with its bands as inline SVG."""

from dataclasses import dataclass

from markupsafe import Markup

from orchestrator.results.figures import render_page
from orchestrator.results.report.charts import HEIGHT, LEFT, MARKED_POINTS, RIGHT, WIDTH, Axes, Chart, Line, svg
from orchestrator.results.study.cells import number_text, shown_table
from orchestrator.results.study.curves import Plot, Points, evenly
from orchestrator.results.study.panels import MOST_LINES, Drawing, Panel, Series, lay_out
from orchestrator.results.study.study import Study
from orchestrator.wording import count

_MOST_POINTS = 400  # of one line: about one for each pixel
_MOST_KEY_COLUMNS = 3  # more would push the scores off the page, so they share one column


@dataclass(frozen=True)
class ChartGroup:
    title: str
    charts: list[Chart]


def render_study(study: Study) -> bytes:
    runs = sum(len(row.counted) for row in study.groups)
    return render_page(
        "study.html.j2",
        title=f"{count(runs, 'run')} of {count(len(study.groups), 'setting')}",
        study=study,
        table=shown_table(study),
        has_key_columns=len(study.keys) <= _MOST_KEY_COLUMNS,
        groups=_chart_groups(study),
        number_text=number_text,
    )


def _chart_groups(study: Study) -> list[ChartGroup]:
    """Few settings get every plot. Many take several charts for each, so they get only those of one score."""
    if len(study.groups) > MOST_LINES:
        plots = [plot for plot in study.plots if plot.name == study.plot.name]
        return [ChartGroup(_title(plot), _charts(study, plot, "")) for plot in plots]
    charts = [chart for plot in study.plots for chart in _charts(study, plot, _title(plot))]
    return [ChartGroup("", charts)] if charts else []


def _title(plot: Plot) -> str:
    return ", ".join(filter(None, [plot.subject, plot.phase, plot.team, f"by {plot.along}"]))


def _charts(study: Study, plot: Plot, title: str) -> list[Chart]:
    drawing = lay_out(study, plot)
    return [_chart(drawing, panel, title or panel.title, _title(plot)) for panel in drawing.panels]


def _chart(drawing: Drawing, panel: Panel, title: str, description: str) -> Chart:
    axes = Axes(drawing.right, drawing.bottom, drawing.top, drawing.is_log)
    parts = axes.grid(drawing.x_title, y_unit="%" if drawing.is_share else "", is_whole=drawing.is_x_whole)
    for series in panel.series:
        parts += _spread(axes, series, drawing)
    if drawing.target is not None:
        y = axes.y_of(drawing.target)
        parts.append(Markup('<line class="target" x1="{}" y1="{}" x2="{}" y2="{}"/>').format(LEFT, y, WIDTH - RIGHT, y))
    for series in panel.series:
        parts += _line(axes, series.mean, f"c{series.colour}", series.label, len(series.mean) < MARKED_POINTS)
    legend = [Line(series.label, series.mean, f"c{series.colour}") for series in panel.series]
    caption = f"{title} (log scale)".strip() if drawing.is_log else title
    return Chart(caption, svg(WIDTH, HEIGHT, description, parts), legend)


def _spread(axes: Axes, series: Series, drawing: Drawing) -> list[Markup]:
    """The band, and what single runs have beyond it."""
    parts = []
    if series.low:
        edges = [*_thinned(series.low), *reversed(_thinned(series.high))]
        within = [(x, min(max(y, drawing.bottom), drawing.top)) for x, y in edges]
        parts.append(Markup('<polygon class="c{}" points="{}"/>').format(series.colour, axes.path(within)))
    for end in series.loose_ends:
        parts += _line(axes, end, f"c{series.colour} single", f"{series.label}: one run", len(end) == 1)
    return parts


def _line(axes: Axes, points: Points, style: str, label: str, has_dots: bool) -> list[Markup]:
    line = Markup('<polyline class="{}" points="{}"><title>{}</title></polyline>')
    dot = Markup('<circle class="{}" cx="{}" cy="{}" r="2"><title>{}: {:.4g} at {:,.6g}</title></circle>')
    dots = [dot.format(style, axes.x_of(x), axes.y_of(y), label, y, x) for x, y in points] if has_dots else []
    return [line.format(style, axes.path(_thinned(points)), label), *dots]


def _thinned(points: Points) -> Points:
    return [points[index] for index in evenly(len(points), _MOST_POINTS)]
