"""Classes by participant, as inline SVG."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from orchestrator.domain.codec import from_json
from orchestrator.errors import DeployError, UsageError
from orchestrator.protocol.partitions import LONE_WORKERS, PARTITION_FORMAT, ParticipantRows, Partition, partition_file
from orchestrator.wording import Extent, count

MOST_BARS = 20  # With more participants, each is a column without a name.
MOST_COLUMNS = 200
_MOST_IN_LEGEND = 64
_WIDTH, _LEFT, _RIGHT = 1000, 130, 70
_NAME_LETTERS = 16
_BAR, _ROW = 18, 24
_SIZES_TOP, _SIZES_HEIGHT, _MIX_TOP, _MIX_HEIGHT = 8, 60, 84, 200
_GREY = "#94a3b8"
_COLOURS = (
    "#4e79a7",
    "#f28e2b",
    "#e15759",
    "#76b7b2",
    "#59a14f",
    "#edc948",
    "#b07aa1",
    "#ff9da7",
    "#9c755f",
    "#343a40",
)


@dataclass(frozen=True)
class ShownPartition:
    title: str
    facts: str
    svg: Markup
    caption: str
    legend: dict[str, str]  # each class's colour


def shown_partitions(folder: Path, phases: list[str]) -> list[ShownPartition]:
    paths = (path for phase in phases for path in sorted(folder.glob(partition_file(phase, "*", ".json"))))
    return [_show(_read(path)) for path in paths]


def participant_names(folder: Path, phase: str, group: str) -> dict[int, str]:
    """By their numbers. It is empty if the run has no saved partition."""
    path = folder / partition_file(phase, group, ".json")
    return {each.participant: _name(each) for each in _read(path).participants} if path.is_file() else {}


def _name(rows: ParticipantRows) -> str:
    return rows.value or rows.worker or str(rows.participant)


def _read(path: Path) -> Partition:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > PARTITION_FORMAT:
            raise UsageError(f"{path} is from a later release of deploy. Upgrade to report on this run.")
        return from_json(Partition, fields)
    except (ValueError, TypeError, KeyError):
        raise DeployError(
            f"{path} is damaged. Restore it, or delete it to report without it.", "damaged_file"
        ) from None


def _show(partition: Partition) -> ShownPartition:
    everyone = partition.participants
    colours = {name: _colour(index, len(partition.classes)) for index, name in enumerate(partition.classes)}
    facts = f"The split among {count(len(everyone), 'participant')} is {partition.split}, with seed {partition.seed}."
    facts += f" Rows to train on: {Extent.of([each.rows for each in everyone])}."
    if any(each.held_out for each in everyone):
        facts += f" Held out: {Extent.of([each.held_out for each in everyone])}."
    if colours:
        facts += f" Classes: {Extent.of([len(each.classes) for each in everyone])}."
    if len(everyone) <= MOST_BARS:
        svg, caption = _bars(everyone, colours), ""
    else:
        drawn = _sample(everyone, partition.classes)
        svg = _columns(drawn, colours)
        caption = f"Each column is a participant, in order of {'its largest class' if colours else 'size'}."
        if len(drawn) < len(everyone):
            caption += f" {len(drawn)} are shown, at even steps in that order."
    title = partition.phase if partition.group == LONE_WORKERS else f"{partition.group}, {partition.phase}"
    return ShownPartition(title, facts, svg, caption, colours if len(colours) <= _MOST_IN_LEGEND else {})


def _colour(index: int, classes: int) -> str:
    if classes <= len(_COLOURS):
        return _COLOURS[index]
    return f"hsl({index * 137.5 % 360:.0f} 60% {(38, 55, 72)[index % 3]}%)"  # Neighbours get distant hues.


def _sample(everyone: list[ParticipantRows], classes: tuple[str, ...]) -> list[ParticipantRows]:
    """Real participants are drawn, since the mean of several would look less skewed than any of them is."""
    places = {name: index for index, name in enumerate(classes)}

    def order(each: ParticipantRows) -> tuple[int, float, list[int], int]:
        ranked = sorted(each.classes, key=lambda name: -each.classes[name])
        if not ranked:
            return 0, 0, [], -each.rows
        return places[ranked[0]], -each.classes[ranked[0]] / each.rows, [places[x] for x in ranked[1:2]], -each.rows

    ordered = sorted(everyone, key=order)
    shown = min(len(ordered), MOST_COLUMNS)
    return [ordered[(2 * step + 1) * len(ordered) // (2 * shown)] for step in range(shown)]


def _bars(everyone: list[ParticipantRows], colours: dict[str, str]) -> Markup:
    """A row for each participant, as long as its rows are many."""
    scale = (_WIDTH - _LEFT - _RIGHT) / max(each.rows for each in everyone)
    rect = Markup('<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="{}"><title>{}</title></rect>')
    parts = []
    for place, each in enumerate(everyone):
        x, y, name = float(_LEFT), place * _ROW, _name(each)
        parts.append(_text(_LEFT - 8, y + 13, name if len(name) <= _NAME_LETTERS else f"{name[:_NAME_LETTERS]}…"))
        for label, rows in (each.classes or {"": each.rows}).items():
            tip = f"{name}: {count(rows, 'row')}" + (f" of class {label}" if label else "")
            parts.append(rect.format(x, y, rows * scale, _BAR, colours.get(label, _GREY), tip))
            x += rows * scale
        parts.append(_text(x + 6, y + 13, f"{each.rows:,}", "start"))
    return _svg(parts, len(everyone) * _ROW)


def _columns(drawn: list[ParticipantRows], colours: dict[str, str]) -> Markup:
    """Each participant's number of rows, and below that its mix of classes."""
    step = (_WIDTH - _LEFT) / len(drawn)
    width = step - 1 if step > 6 else step
    most = max(each.rows for each in drawn)
    boxes: dict[str, list[str]] = defaultdict(list)  # by colour, so that a page has one path for each

    def add(colour: str, place: int, bottom: float, height: float) -> None:
        boxes[colour].append(f"M{_LEFT + place * step:.2f} {bottom:.2f}v-{height:.2f}h{width:.2f}v{height:.2f}z")

    for place, each in enumerate(drawn):
        add(_GREY, place, _SIZES_TOP + _SIZES_HEIGHT, math.ceil(_SIZES_HEIGHT * each.rows / most))
        bottom = float(_MIX_TOP + _MIX_HEIGHT)
        for label in sorted(each.classes, key=lambda name: -each.classes[name]):
            height = _MIX_HEIGHT * each.classes[label] / each.rows
            add(colours[label], place, bottom, height)
            bottom -= height
    parts = [Markup('<path fill="{}" d="{}"/>').format(colour, "".join(own)) for colour, own in boxes.items()]
    labels = {_SIZES_TOP + 9: count(most, "row"), _SIZES_TOP + _SIZES_HEIGHT: "0"}
    if colours:
        labels |= {
            _MIX_TOP + 9: "100% of its rows",
            _MIX_TOP + _MIX_HEIGHT // 2 + 4: "50%",
            _MIX_TOP + _MIX_HEIGHT: "0",
        }
    parts += [_text(_LEFT - 8, y, text) for y, text in labels.items()]
    return _svg(parts, max(labels) + 4)


def _text(x: float, y: float, text: str, anchor: str = "end") -> Markup:
    return Markup('<text x="{:.1f}" y="{}" text-anchor="{}">{}</text>').format(x, y, anchor, text)


def _svg(parts: list[Markup], height: int) -> Markup:
    frame = Markup('<svg class="chart" role="img" aria-label="Rows by participant" viewBox="0 0 {} {}">{}</svg>')
    return frame.format(_WIDTH, height, Markup().join(parts))
