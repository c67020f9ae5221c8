"""Make the spec, check it as `compile` would, and write it."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.compiler.build import check
from orchestrator.errors import SpecError, UsageError
from orchestrator.importer.draft import Draft
from orchestrator.importer.entities import import_entities
from orchestrator.importer.experiment import ExperimentKeys, import_experiment
from orchestrator.importer.groups import import_groups
from orchestrator.importer.links import import_links
from orchestrator.importer.models import ModelImporter
from orchestrator.importer.names import as_name
from orchestrator.importer.spec_text import spec_text
from orchestrator.importer.stock_files import StockFile, read_stock_files
from orchestrator.importer.stock_schema import StockConn, StockDc, StockExp
from orchestrator.importer.workers import HostedWorker, import_workers
from orchestrator.spec.document import Document
from orchestrator.spec.load import resolve_cluster
from orchestrator.stamps import HASH_COMMENT, write_stamped

StrPath = str | os.PathLike[str]


def import_spec(
    documents: Sequence[StrPath], spec: StrPath, data: StrPath | None = None, force: bool = False
) -> list[str]:
    """Returns notes on what was accepted though flawed, or left out."""
    out = Path(spec)
    if os.path.lexists(out) and not force:
        raise UsageError(
            f"{out} already exists. Name another file with --out, or pass --force to import over an earlier import."
        )
    dc, conn, exp = read_stock_files([Path(each) for each in documents])
    files = [each.document for each in (dc, conn, exp) if each]
    draft = Draft()
    workers = _import_cluster(draft, dc, conn, out)
    experiment = None
    if exp:
        data_path = _data_path(exp, data, out)
        experiment = import_experiment(draft, exp, dc, workers, data_path)
        if not (out.parent / data_path).exists():
            exp.document.note(("csvFilePath",), f"there is no {data_path} here; `run` will need it, or pass --data")
    if any("x_deploy" in file.root for file in files):
        dc.document.note(("x_deploy",), "only the standard keys are read; the spec that these came from says more")
    if problems := [problem for file in files for problem in file.problems]:
        raise SpecError(problems)
    notes = [note for file in files for note in file.notes]
    notes += _check(draft, experiment, dc.document, out)
    write_stamped(out, spec_text(draft.root).encode(), "`deploy import`", HASH_COMMENT)
    return list(dict.fromkeys(notes))


def _import_cluster(draft: Draft, dc: StockFile[StockDc], conn: StockFile[StockConn], out: Path) -> list[HostedWorker]:
    file = dc.document
    draft.put("name", as_name(file.path.stem.removeprefix("dc_")), file, ())
    draft.trace((), file, ())
    entities = import_entities(draft, dc)
    import_links(draft, conn, entities, dc.content)
    models = ModelImporter(draft, file, relocate=lambda path: _relocated(path, file, out))
    workers = import_workers(dc, entities, models)
    import_groups(draft, file, workers, other_names=[*entities, *(worker.name for worker in dc.content.workers)])
    return workers


def _check(draft: Draft, experiment: ExperimentKeys | None, dc: Document, out: Path) -> list[str]:
    """Raises the spec's mistakes, and returns its warnings."""
    root = dict(draft.root)
    if experiment:
        # No file has this name, so no data is read, and the models are checked against what the exp document says.
        experiment = copy.deepcopy(experiment)
        experiment["data"]["path"] += " (as the exp describes it)"
        root["experiment"] = experiment
    document = dc.translated(root, draft.origins)
    document.path = out
    return check(resolve_cluster(document, None)).warnings()


def _data_path(exp: StockFile[StockExp], given: StrPath | None, out: Path) -> str:
    if given:
        return _as_seen_from(out, Path(given))
    return _relocated(exp.content.csvFilePath, exp.document, out)


def _relocated(written: str, file: Document, out: Path) -> str:
    """A relative path keeps pointing at its file, if that is found from here or from the document that names it."""
    if not os.path.isabs(written):
        for candidate in (Path(written), file.resolve(written)):
            if candidate.is_file():
                return _as_seen_from(out, candidate)
    return written


def _as_seen_from(spec: Path, path: Path) -> str:
    return str(path) if path.is_absolute() else os.path.relpath(path.resolve(), spec.parent.resolve())
