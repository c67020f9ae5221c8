"""An SVG drawing that grows to fit what is put on it. The font is monospaced, so the width of a text is known."""

from html import escape

from orchestrator.diagrams.palette import Colours

FONT_SIZE = 12
CHARACTER_WIDTH = 7.3  # pixels, at that size
MARGIN = 24
TOP = 60  # where there is room below the title
GAP = 14
INK = "#1f2933"
FAINT = "#52606d"
RULE = "#94a3b8"


def width_of(text: str) -> float:
    return len(text) * CHARACTER_WIDTH


class Canvas:
    def __init__(self, title: str, subtitle: str) -> None:
        self._title = title
        self._shapes: list[str] = []
        self._right = 0.0
        self._bottom = 0.0
        self.text(0, 14, title, weight="bold", size=18)
        self.text(0, 36, subtitle, colour=FAINT)

    def box(self, x: float, y: float, width: float, height: float, colours: Colours, radius: int = 6) -> None:
        self._cover(x + width, y + height)
        place = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="{radius}"'
        self._shapes.append(f'<rect {place} fill="{colours.fill}" stroke="{colours.outline}"/>')

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: str = INK,
        weight: str = "normal",
        size: int = FONT_SIZE,
        is_right_aligned: bool = False,
    ) -> None:
        """`y` is the baseline. `x` is the edge that it is aligned to."""
        right = x if is_right_aligned else x + width_of(text) * size / FONT_SIZE
        self._cover(right, y + 4)
        style = f'fill="{colour}" font-weight="{weight}" font-size="{size}"'
        if is_right_aligned:
            style += ' text-anchor="end"'
        shown = "".join(each if each.isprintable() else "?" for each in text)
        self._shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(shown)}</text>')

    def path(self, steps: str, colour: str = RULE, width: float = 1.5) -> None:
        self._shapes.append(f'<path d="{steps}" fill="none" stroke="{colour}" stroke-width="{width:g}"/>')

    def chip(self, x: float, y: float, text: str, colours: Colours) -> float:
        """A text in a rounded box. Returns its right edge."""
        self.box(x, y, width_of(text) + 14, 20, colours, radius=10)
        self.text(x + 7, y + 14, text)
        return x + width_of(text) + 14

    def render(self) -> str:
        width = round(self._right + 2 * MARGIN)
        height = round(self._bottom + 2 * MARGIN)
        size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} role="img"><title>{escape(self._title)}</title>'
        frame = f'<rect width="100%" height="100%" fill="#fff"/><g transform="translate({MARGIN} {MARGIN})">'
        return "\n".join([head, frame, *self._shapes, "</g></svg>"]) + "\n"

    def _cover(self, x: float, y: float) -> None:
        self._right = max(self._right, x)
        self._bottom = max(self._bottom, y)
