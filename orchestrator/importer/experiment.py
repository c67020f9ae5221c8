"""Import the experiment and its phases."""

from typing import TypedDict

from orchestrator.domain import codes
from orchestrator.importer.draft import Draft
from orchestrator.importer.names import as_name, as_name_with_note, claim_name
from orchestrator.importer.stock_files import StockFile
from orchestrator.importer.stock_schema import StockDc, StockExp, StockStream
from orchestrator.importer.workers import HostedWorker

_REGRESSION_TYPES = ("regression", "approximation", "forecasting")


class DataKeys(TypedDict):
    path: str
    features: int
    label_columns: list[str] | str
    shuffle: bool


class StreamKeys(TypedDict):
    source: str
    workers: list[str]
    rows: list[int]


class PhaseKeys(TypedDict):
    name: str
    type: str
    streams: list[StreamKeys]


class ExperimentKeys(TypedDict, total=False):
    """An experiment as a spec would spell it."""

    name: str
    type: str
    data: DataKeys
    batch_size: int
    phases: list[PhaseKeys]


def import_experiment(
    draft: Draft, exp: StockFile[StockExp], dc: StockFile[StockDc], workers: list[HostedWorker], data_path: str
) -> ExperimentKeys:
    file = exp.document
    batch_size = exp.content.batchSize
    dc_batch_size = dc.content.nerlnetSettings.batchSize
    if batch_size != dc_batch_size:
        cause = f"it is {batch_size} here and {dc_batch_size} in {dc.document.label}"
        file.report(("batchSize",), cause, "make them equal")
    data = _import_data(draft, exp, data_path)

    experiment: ExperimentKeys = {}
    if exp.content.experimentName:
        experiment["name"] = exp.content.experimentName
    if exp.content.experimentType.strip().casefold() in _REGRESSION_TYPES:
        if codes.contradict("regression", _streamed_model_types(exp.content, workers)):
            file.note(("experimentType",), "the models are classifiers, so this is left out")
        else:
            experiment["type"] = "regression"
    experiment["data"] = data
    experiment["batch_size"] = batch_size
    experiment["phases"] = _import_phases(draft, exp)
    draft.put("experiment", experiment, file, (), batch_size="batchSize", phases="Phases")
    _note_tensor_types(exp)
    return experiment


def _import_data(draft: Draft, exp: StockFile[StockExp], path: str) -> DataKeys:
    label_count = exp.content.numOfLabels
    names = [name for name in exp.content.headersNames if name]
    if len(names) != label_count:
        note = f"{len(names)} names do not suit {label_count} labels, and are left out"
        exp.document.note(("headersNames",), note)
        names = []
    stock_keys = {"path": "csvFilePath", "features": "numOfFeatures", "label_columns": "numOfLabels"}
    draft.trace(("experiment", "data"), exp.document, (), **stock_keys)
    return {
        "path": path,
        "features": exp.content.numOfFeatures,
        "label_columns": names or str(label_count),
        "shuffle": False,  # Stock sends the rows in the file's order.
    }


def _streamed_model_types(exp: StockExp, workers: list[HostedWorker]) -> list[str]:
    """A stream to a group's server counts as one to its members, whose model it has."""
    named = {as_name(name) for phase in exp.Phases for stream in phase.sourcePieces for name in stream.workers}
    served_tokens = {worker.token for worker in workers if worker.role == "server" and worker.name in named}
    types = []
    for worker in workers:
        is_streamed = worker.name in named or (worker.role == "member" and worker.token in served_tokens)
        if is_streamed and worker.model_type:
            types.append(worker.model_type)
    return types


def _import_phases(draft: Draft, exp: StockFile[StockExp]) -> list[PhaseKeys]:
    file = exp.document
    taken: set[str] = set()
    phases: list[PhaseKeys] = []
    for index, phase in enumerate(exp.content.Phases):
        path = ("experiment", "phases", index)
        origin = ("Phases", index)
        draft.trace(path, file, origin, name="phaseName", type="phaseType", streams="sourcePieces")
        wanted = as_name_with_note(phase.phaseName, file, (*origin, "phaseName"))
        name = claim_name(wanted, taken)
        if name != wanted:
            file.note((*origin, "phaseName"), f"an earlier phase has this name, so this one is {name}")
        streams = []
        for number, stream in enumerate(phase.sourcePieces):
            stock_keys = {"source": "sourceName", "workers": "workers", "rows": "startingSample"}
            draft.trace((*path, "streams", number), file, (*origin, "sourcePieces", number), **stock_keys)
            streams.append(_stream_keys(stream, exp.content.batchSize))
        phases.append({"name": name, "type": phase.phaseType.strip(), "streams": streams})
    return phases


def _stream_keys(stream: StockStream, batch_size: int) -> StreamKeys:
    return {
        "source": as_name(stream.sourceName),
        "workers": [as_name(worker) for worker in stream.workers if worker],
        "rows": [stream.startingSample, stream.startingSample + stream.numOfBatches * batch_size],
    }


def _note_tensor_types(exp: StockFile[StockExp]) -> None:
    types = {stream.nerltensorType for phase in exp.content.Phases for stream in phase.sourcePieces}
    if others := types - {"float"}:
        found = "missing" if None in others else f"'{min(map(str, others))}'"
        exp.document.note(("Phases",), f"nerltensorType is {found} in some pieces; all rows travel as float")
