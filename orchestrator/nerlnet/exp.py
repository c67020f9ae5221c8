"""The exp document, `exp_<name>.json`: an experiment's phases and streams."""

from pathlib import PurePath

from orchestrator.domain.codec import fields_to_json, from_json
from orchestrator.domain.experiment import Experiment, Stream
from orchestrator.nerlnet.documents import ExpDocument, StreamEntry, as_document

_UNSAFE_IN_LISTS = str.maketrans(dict.fromkeys(",#|&^;", "_"))


def write_exp(experiment: Experiment, csv_file: str | None = None) -> ExpDocument:
    data = experiment.data
    return {
        "experimentName": experiment.name,
        "experimentType": experiment.type,
        "batchSize": experiment.batch_size,
        "csvFilePath": csv_file or PurePath(data.path).with_suffix(".csv").as_posix(),
        "numOfFeatures": str(data.features),
        "numOfLabels": str(len(data.label_names)),
        "headersNames": ",".join(_header_name(name) for name in data.label_names),
        "Phases": [
            {
                "phaseName": phase.name,
                "phaseType": phase.type,
                "sourcePieces": [_write_stream(stream, experiment.batch_size) for stream in phase.streams],
            }
            for phase in experiment.phases
        ],
        "x_deploy": fields_to_json(experiment),
    }


def _header_name(label: str) -> str:
    return "_".join(label.split()).translate(_UNSAFE_IN_LISTS)


def _write_stream(stream: Stream, batch_size: int) -> StreamEntry:
    return {
        "sourceName": stream.source,
        "startingSample": str(stream.start),
        "numOfBatches": str((stream.stop - stream.start) // batch_size),
        "workers": ",".join(stream.workers),
        "nerltensorType": "float",
    }


def read_exp(exp: object) -> Experiment:
    return from_json(Experiment, _with_splits(as_document(ExpDocument, exp)["x_deploy"]))


def _with_splits(value: object) -> object:
    """Earlier releases had only the Dirichlet split, and stored it as the `skew` of a phase's data."""
    if not isinstance(value, dict):
        return value
    phases = []
    for phase in value["phases"]:
        data = {"split" if key == "skew" else key: item for key, item in phase["data"].items()}
        phases.append(phase | {"data": data})
    return value | {"phases": phases}
