"""A study's bands as a figure for a paper."""

import io
import math
import textwrap
from typing import TYPE_CHECKING

from orchestrator.errors import UsageError
from orchestrator.results.study.panels import Drawing, Panel, lay_out
from orchestrator.results.study.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# Without a date in it, the same runs give the same file.
_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
MOST_PANELS = 24
# They stay apart for the colour-blind, and by their dashes in black and white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6d28d9", "#1f2933")
_DASHES: tuple[tuple[float, ...], ...] = (
    (),
    (4, 1.5),
    (1, 1),
    (5, 1, 1, 1),
    (8, 2),
    (2, 2),
    (4, 1, 1, 1, 1, 1),
    (1, 2),
)
_COLUMN_INCHES = 3.4  # that of a paper in two columns
_LINE_INCHES = 0.15  # of a legend or a title
_LETTERS_PER_INCH = 14
_MARKED_POINTS = 12


def figure_bytes(study: Study, file_format: str) -> bytes:
    figure = draw_figure(study)
    import matplotlib

    content = io.BytesIO()
    # Publishers refuse Type 3 fonts, which are the default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "deploy"}):
        figure.savefig(content, format=file_format, dpi=300, metadata=_METADATA[file_format])
    return content.getvalue()


def draw_figure(study: Study) -> "Figure":
    drawing = lay_out(study, study.plot)
    if len(drawing.panels) > MOST_PANELS:
        raise UsageError(
            f"{len(study.groups)} settings take {len(drawing.panels)} panels, and a figure has {MOST_PANELS} at most. "
            "Choose some with --where KEY=A,B."
        )
    try:
        import matplotlib
    except ImportError:
        raise UsageError("a figure needs matplotlib. Install it: `pip install matplotlib`.") from None
    # Dollar signs in the user's text are not mathematics.
    with matplotlib.rc_context({"font.size": 8, "axes.titlesize": 8, "text.parse_math": False, "text.usetex": False}):
        return _draw(drawing)


def _draw(drawing: Drawing) -> "Figure":
    from matplotlib.figure import Figure

    panels = drawing.panels
    has_one_legend = len(panels) == 1 or all(panel.title for panel in panels)
    columns = min(len(panels), 3 if has_one_legend and len(panels) != 4 else 2)
    rows = math.ceil(len(panels) / columns)
    width = _COLUMN_INCHES if columns == 1 else 7.0
    letters = int(width / columns * _LETTERS_PER_INCH)
    figure = Figure(layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    entries: dict[str, Line2D] = {}
    text_lines = 0  # the most that one panel has, in its title and its own legend
    for axes, panel in zip(grid.flat, panels, strict=False):
        lines = _draw_panel(axes, panel, drawing)
        # A legend that serves several panels cannot say which of them lacks runs.
        remarks = [series.label for series in panel.series if series.shortfall and panel.title]
        title = [line for text in (panel.title, *remarks) for line in textwrap.wrap(text, letters)]
        axes.set_title("\n".join(title))
        names = [series.name if panel.title else series.label for series in panel.series]
        entries |= dict(zip(names, lines, strict=True))
        labels = [] if has_one_legend else [textwrap.fill(name, letters - 4) for name in names]
        if labels:
            axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
        text_lines = max(text_lines, len(title) + sum(label.count("\n") + 1 for label in labels))
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(drawing.y_title)
    height = rows * ((2.4 if columns < 3 else 1.9) + _LINE_INCHES * text_lines)
    if has_one_legend:
        room = int(width * _LETTERS_PER_INCH)
        labels = [textwrap.fill(label, room - 6) for label in entries]
        across = max(1, min(4, room // (max(map(len, labels)) + 6)))
        figure.legend(entries.values(), labels, loc="outside lower center", ncols=across, frameon=False)
        height += _LINE_INCHES * math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    figure.set_size_inches(width, height)
    return figure


def _draw_panel(axes: "Axes", panel: Panel, drawing: Drawing) -> list["Line2D"]:
    """Returns the line of each series."""
    from matplotlib import ticker

    lines = []
    for series in panel.series:
        colour, places = _COLOURS[series.colour], [x for x, _ in series.mean]
        if series.low:
            low, high = [y for _, y in series.low], [y for _, y in series.high]
            axes.fill_between(places, low, high, color=colour, alpha=0.18, linewidth=0)
        if len(series.low) == 1:  # An area over one place has no width.
            axes.vlines(places, low, high, color=colour, linewidth=0.8)
        for end in series.loose_ends:
            marker = "." if len(end) == 1 else ""
            axes.plot(*zip(*end, strict=True), color=colour, alpha=0.6, linewidth=0.5, marker=marker)
        marker = "." if len(places) < _MARKED_POINTS else ""
        means, dashes = [y for _, y in series.mean], (0, _DASHES[series.colour])
        lines += axes.plot(places, means, color=colour, linewidth=1.2, linestyle=dashes, marker=marker)
    if drawing.target is not None:
        axes.axhline(drawing.target, color="0.45", linewidth=0.6, zorder=1)
    if drawing.is_log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
        axes.set_ylim(drawing.bottom / 1.2, drawing.top * 1.2)
    else:
        margin = 0.04 * (drawing.top - drawing.bottom) or 0.5
        axes.set_ylim(drawing.bottom - margin, drawing.top + margin)
    axes.set_xlim(0, 1.02 * drawing.right)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=drawing.is_x_whole, steps=[1, 2, 5, 10]))
    axes.set_xlabel(drawing.x_title)
    axes.grid(color="0.92", linewidth=0.5)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return lines
