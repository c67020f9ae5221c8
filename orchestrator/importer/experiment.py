"""The experiment and its phases."""

from typing import Any

from orchestrator.domain import codes
from orchestrator.importer.draft import Draft, as_name, noted_name, unused
from orchestrator.importer.stock_documents import Dc, Exp, Phase, Read
from orchestrator.spec.document import Document


def import_experiment(draft: Draft, exp: Read[Exp], dc: Read[Dc]) -> None:
    file, content = exp.file, exp.content
    if (other := dc.content.nerlnetSettings.batchSize) != content.batchSize:
        file.report(("batchSize",), f"it is {content.batchSize} here and {other} in {dc.file.label}", "make them equal")
    names = [name for name in content.headersNames if name]
    if len(names) != content.numOfLabels:
        file.note(("headersNames",), f"{len(names)} names do not suit {content.numOfLabels} labels, and are left out")
    labels = names if names and len(names) == content.numOfLabels else str(content.numOfLabels)
    # Stock sends the rows in the file's order.
    data = {"path": content.csvFilePath, "features": content.numOfFeatures, "label_columns": labels, "shuffle": False}
    experiment: dict[str, Any] = {"name": content.experimentName} if content.experimentName else {}
    if content.experimentType.strip().casefold() in ("regression", "approximation", "forecasting"):
        experiment["type"] = "regression"
        if codes.contradict("regression", _streamed_types(draft, content)):
            file.note(("experimentType",), "the models are classifiers, so this is left out")
            del experiment["type"]
    taken: set[str] = set()
    phases = [_phase(draft, file, index, each, content.batchSize, taken) for index, each in enumerate(content.Phases)]
    experiment |= {"data": data, "batch_size": content.batchSize, "phases": phases}
    draft.put(("experiment",), experiment, file, (), batch_size="batchSize", phases="Phases")
    keys = {"path": "csvFilePath", "features": "numOfFeatures", "label_columns": "numOfLabels"}
    draft.trace(("experiment", "data"), file, (), **keys)
    types = {piece.nerltensorType for phase in content.Phases for piece in phase.sourcePieces}
    if types - {"float"}:
        found = "missing" if None in types else f"'{min(map(str, types - {'float'}))}'"
        file.note(("Phases",), f"nerltensorType is {found} in some pieces; all rows travel as float")


def _streamed_types(draft: Draft, content: Exp) -> list[str]:
    """A group's server is no worker of the spec, and has its members' model."""
    named = {as_name(name) for phase in content.Phases for piece in phase.sourcePieces for name in piece.workers}
    for group in draft.root.get("groups", {}).values():
        named.update(group["members"] if group.get("server_name") in named else ())
    hosted = (each.get("workers", {}).items() for each in draft.root.get("clients", {}).values())
    types = [draft.root["models"][model].get("type") for workers in hosted for name, model in workers if name in named]
    return [kind for kind in types if kind in codes.MODEL_TYPES]


def _phase(draft: Draft, file: Document, index: int, phase: Phase, batch_size: int, taken: set[str]) -> dict[str, Any]:
    path, origin = ("experiment", "phases", index), ("Phases", index)
    draft.trace(path, file, origin, name="phaseName", type="phaseType", streams="sourcePieces")
    name = unused(written := noted_name(phase.phaseName, file, (*origin, "phaseName")), taken)
    if name != written:
        file.note((*origin, "phaseName"), f"an earlier phase has this name, so this one is {name}")
    streams = []
    for number, piece in enumerate(phase.sourcePieces):
        keys = {"source": "sourceName", "workers": "workers", "rows": "startingSample"}
        draft.trace((*path, "streams", number), file, (*origin, "sourcePieces", number), **keys)
        rows = [piece.startingSample, piece.startingSample + piece.numOfBatches * batch_size]
        workers = [as_name(worker) for worker in piece.workers if worker]
        streams.append({"source": as_name(piece.sourceName), "workers": workers, "rows": rows})
    return {"name": name, "type": phase.phaseType.strip(), "streams": streams}
