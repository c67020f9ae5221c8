"""An SVG drawing that grows to fit what is put on it. The font is monospaced, so the width of a text is known."""

from html import escape

CHARACTER = 7.3  # pixels, at the ordinary size
MARGIN = 24
INK, FAINT, RULE = "#1f2933", "#52606d", "#94a3b8"


def width_of(text: str) -> float:
    return len(text) * CHARACTER


class Canvas:
    def __init__(self, title: str, subtitle: str) -> None:
        self._title, self._shapes = title, list[str]()
        self._right = self._bottom = 0.0
        self.text(0, 14, title, weight="bold", size=18)
        self.text(0, 36, subtitle, colour=FAINT)

    def box(self, x: float, y: float, width: float, height: float, colours: tuple[str, str], radius: int = 6) -> None:
        self._cover(x + width, y + height)
        place = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="{radius}"'
        self._shapes.append(f'<rect {place} fill="{colours[0]}" stroke="{colours[1]}"/>')

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: str = INK,
        weight: str = "normal",
        size: int = 12,
        ends: bool = False,
    ) -> None:
        """`y` is the baseline. If it `ends`, `x` is its right edge."""
        self._cover(x if ends else x + width_of(text) * size / 12, y + 4)
        style = f'fill="{colour}" font-weight="{weight}" font-size="{size}"' + ' text-anchor="end"' * ends
        shown = "".join(each if each.isprintable() else "?" for each in text)
        self._shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(shown)}</text>')

    def path(self, steps: str, colour: str = RULE, width: float = 1.5) -> None:
        self._shapes.append(f'<path d="{steps}" fill="none" stroke="{colour}" stroke-width="{width:g}"/>')

    def chip(self, x: float, y: float, text: str, colours: tuple[str, str]) -> float:
        """Returns its right edge."""
        self.box(x, y, width_of(text) + 14, 20, colours, radius=10)
        self.text(x + 7, y + 14, text)
        return x + width_of(text) + 14

    def render(self) -> str:
        width, height = round(self._right + 2 * MARGIN), round(self._bottom + 2 * MARGIN)
        size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} role="img"><title>{escape(self._title)}</title>'
        frame = f'<rect width="100%" height="100%" fill="#fff"/><g transform="translate({MARGIN} {MARGIN})">'
        return "\n".join([head, frame, *self._shapes, "</g></svg>"]) + "\n"

    def _cover(self, x: float, y: float) -> None:
        self._right, self._bottom = max(self._right, x), max(self._bottom, y)
