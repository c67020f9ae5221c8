"""The parts of the page that compares runs."""

import difflib
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import DEVICES_FILE, SPEC_FILE
from orchestrator.protocol.record import SCORE_KINDS, PhaseRecord
from orchestrator.results.report.charts import COLOURS, Chart, Line, line_chart
from orchestrator.results.report.sections import ChartKey, ShownRun, charted_curves, mean_curve
from orchestrator.spec.document import Document
from orchestrator.spec.redaction import HIDDEN, redact
from orchestrator.spec.yaml_writer import write_yaml

_SPLITS = {"train": "Training", "validation": "Validation"}
_LINE_CLASSES = {"+": "added", "-": "removed"}


def charts(runs: list[ShownRun], names: list[str]) -> list[Chart]:
    lines: dict[tuple[ChartKey, str], list[Line]] = defaultdict(list)
    for index, run in enumerate(runs):
        style = f"c{index}" if index < COLOURS else f"c{index % COLOURS} dashed"
        label = f"Run {index + 1}: {names[index]}" if names[index] else f"Run {index + 1}"
        for key, alike in charted_curves(run.record).items():
            for split in dict.fromkeys(curve.split for curve in alike):
                points = mean_curve([curve.points for curve in alike if curve.split == split])
                lines[key, split].append(Line(label, points, style))
    return [
        line_chart(key.title(f"{_SPLITS[split]} {SCORE_KINDS[key.figure].title.lower()}"), own, key.along)
        for (key, split), own in lines.items()
    ]


def is_best(phase: PhaseRecord, key: str, alike: list[PhaseRecord]) -> bool:
    values = {each.scores()[key] for each in alike if key in each.scores() and each.complete}
    better = SCORE_KINDS[key].better
    if len(values) < 2 or better is None:
        return False
    return phase.scores().get(key) == (max(values) if better == "higher" else min(values))


@dataclass(frozen=True)
class Difference:
    number: int
    lines: list[tuple[str, str]]  # a class for each, and its text


def hides_values(spec: str) -> bool:
    return HIDDEN in spec


def differences(runs: list[ShownRun]) -> list[Difference]:
    """Each later run's spec against the first's."""
    has_settings = any(run.record.settings for run in runs)
    first, *later = ((_in_one_layout(run) if has_settings else run.spec).splitlines() for run in runs)
    found = []
    for number, lines in enumerate(later, 2):
        changed = list(difflib.unified_diff(first, lines, n=2, lineterm=""))[3:]  # after its heading
        found.append(Difference(number, [_classified(line) for line in changed]))
    return found


def _classified(line: str) -> tuple[str, str]:
    return ("gap", "...") if line.startswith("@") else (_LINE_CLASSES.get(line[0], ""), line)


def _in_one_layout(run: ShownRun) -> str:
    """`--set` writes a spec out anew, so as written it would differ from the others in every line."""
    paths = [path for name in (SPEC_FILE, DEVICES_FILE) if (path := run.folder / name).is_file()]
    try:
        return "".join(write_yaml(Document(path, redact(path.read_bytes()).text).root).decode() for path in paths)
    except UsageError:
        return run.spec
