"""Make the spec, check it as `compile` would, and write it."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.compiler.build import check
from orchestrator.errors import SpecError, UsageError
from orchestrator.importer.draft import Draft, as_name
from orchestrator.importer.entities import import_entities, import_links
from orchestrator.importer.experiment import import_experiment
from orchestrator.importer.spec_text import spec_text
from orchestrator.importer.stock_documents import read_documents
from orchestrator.importer.workers import import_workers
from orchestrator.spec.document import Document
from orchestrator.spec.load import resolve_cluster
from orchestrator.stamps import HASH_COMMENT, write_stamped

Name = str | os.PathLike[str]


def import_spec(documents: Sequence[Name], spec: Name, data: Name | None = None, force: bool = False) -> list[str]:
    """Returns notes on what was accepted though flawed, or left out."""
    paths, out, data = [*map(Path, documents)], Path(spec), Path(data) if data else None
    if os.path.lexists(out) and not force:
        raise UsageError(
            f"{out} already exists. Name another file with --out, or pass --force to import over an earlier import.",
            "already_exists",
        )
    dc, conn, exp = read_documents(paths)
    files = [each.file for each in (dc, conn, exp) if each]
    draft = Draft()
    draft.put(("name",), as_name(dc.file.path.stem.removeprefix("dc_")), dc.file, ())
    draft.trace((), dc.file, ())
    entries = import_entities(draft, dc)
    import_links(draft, conn, entries, dc.content)
    import_workers(draft, dc, entries)
    for model in draft.root.get("models", {}).values():
        if model.get("torchscript"):
            model["torchscript"] = _relocated(model["torchscript"], dc.file, out)
    if exp:
        import_experiment(draft, exp, dc)
        section = draft.root["experiment"]["data"]
        section["path"] = _relative(data, out) if data else _relocated(section["path"], exp.file, out)
        if not (out.parent / section["path"]).exists():
            exp.file.note(("csvFilePath",), f"there is no {section['path']} here; `run` will need it, or pass --data")
    if any("x_deploy" in file.root for file in files):
        dc.file.note(("x_deploy",), "only the standard keys are read; the spec that these came from says more")
    if problems := [problem for file in files for problem in file.problems]:
        raise SpecError(problems)
    notes = [note for file in files for note in file.notes] + _check(draft, dc.file, out)
    write_stamped(out, spec_text(draft.root).encode(), "`deploy import`", HASH_COMMENT)
    return list(dict.fromkeys(notes))


def _check(draft: Draft, dc: Document, out: Path) -> list[str]:
    root: dict[str, Any] = copy.deepcopy(draft.root)
    if "experiment" in root:
        root["experiment"]["data"]["path"] += " (as the exp describes it)"  # a name that no file has, so none is read
    document = dc.translated(root, draft.origins)
    document.path = out
    return check(resolve_cluster(document, None)).warnings()


def _relocated(written: str, file: Document, out: Path) -> str:
    """A relative path keeps pointing at its file, if that can be found."""
    places = () if os.path.isabs(written) else (Path(written), file.resolve(written))
    return next((_relative(place, out) for place in places if place.is_file()), written)


def _relative(path: Path, out: Path) -> str:
    return str(path) if path.is_absolute() else os.path.relpath(path.resolve(), out.parent.resolve())
