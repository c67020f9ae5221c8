"""A model as SVG: a column of layers, with a bar for the parameters of each."""

from orchestrator.diagrams.canvas import FAINT, GAP, RULE, TOP, Canvas, width_of
from orchestrator.diagrams.model_rows import model_rows, model_summary
from orchestrator.diagrams.palette import LAYER_COLOURS
from orchestrator.domain.model import Model

_ROW_HEIGHT = 58
_LONGEST_BAR = 160


def model_svg(model: Model) -> str:
    canvas = Canvas(model.name, model_summary(model))
    rows = model_rows(model)
    kind_width = max(width_of(row.kind) for row in rows) + 20
    settings_width = max(width_of(row.settings) for row in rows) + 20
    box_width = kind_width + settings_width + 10
    most_parameters = max(row.parameters for row in rows)
    numbers_right = box_width + width_of(f"{most_parameters:,}") + 2 * GAP
    if most_parameters:
        canvas.text(box_width + 2 * GAP, TOP + 19, "parameters", colour=FAINT)
    for number, row in enumerate(rows):
        y = TOP + number * _ROW_HEIGHT
        canvas.box(0, y, box_width, 30, LAYER_COLOURS[row.kind])
        canvas.text(10, y + 19, row.kind, weight="bold")
        canvas.text(10 + kind_width, y + 19, row.settings, colour=FAINT)
        canvas.path(f"M30 {y + 30}v27m-4 -5l4 5l4 -5", RULE)  # an arrow down
        canvas.text(42, y + 48, row.shape)
        if row.parameters:
            canvas.text(numbers_right, y + 19, f"{row.parameters:,}", is_right_aligned=True)
            bar_width = max(2, _LONGEST_BAR * row.parameters / most_parameters)
            canvas.box(numbers_right + 10, y + 9, bar_width, 12, LAYER_COLOURS[row.kind], radius=2)
    return canvas.render()
