"""Fill the templates of the report, the comparison and a notebook's cell."""

from pathlib import Path

from orchestrator.protocol.record import RunRecord
from orchestrator.protocol.record_json import RecordJson, part_from_json
from orchestrator.results.figures import render_page
from orchestrator.results.redaction import redacted_record, redacted_spec, stored_env, stored_spec
from orchestrator.results.report import comparison, sections
from orchestrator.results.report.charts import timeline
from orchestrator.results.report.own_rows import own_rows_parts
from orchestrator.results.report.sections import ShownRun


def without_secrets(folder: Path, record: RecordJson) -> ShownRun:
    redacted = redacted_record(part_from_json(RunRecord, record), stored_env(folder))
    return ShownRun(folder, redacted, redacted_spec(folder))


def as_stored(folder: Path, record: RecordJson) -> ShownRun:
    return ShownRun(folder, part_from_json(RunRecord, record), stored_spec(folder))


def render_report(runs: list[ShownRun], names: list[str]) -> bytes:
    """`names` tell several runs apart."""
    if len(runs) == 1:
        return render_page(
            "report.html.j2", run=runs[0], sections=sections, timeline=timeline, own_rows_parts=own_rows_parts
        )
    return render_page("comparison.html.j2", runs=runs, names=names, comparison=comparison)


def render_notebook(folder: Path, record: RecordJson) -> str:
    return render_page("notebook.html.j2", run=without_secrets(folder, record), sections=sections).decode()
