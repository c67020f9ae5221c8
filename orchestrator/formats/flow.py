"""The flow document, `exp_<name>.json`: an experiment's phases and streams."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any


@dataclass(frozen=True)
class Stream:
    source: str
    workers: tuple[str, ...]
    start: int  # rows of the prepared data, from `start` up to but not including `stop`
    stop: int


@dataclass(frozen=True)
class Phase:
    name: str
    type: str
    epochs: int
    streams: tuple[Stream, ...]

    @property
    def trains(self) -> bool:
        return self.type == "training"


@dataclass(frozen=True)
class Experiment:
    name: str
    data: str
    features: int
    classes: tuple[str, ...]
    outputs: int
    holdout: float | None
    shuffle: bool
    batch_size: int
    seed: int
    patience: float
    retries: int
    stall_timeout: float
    phases: tuple[Phase, ...]


_EXACT = ("data", "holdout", "shuffle", "seed", "patience", "retries", "stall_timeout")
_UNSAFE_IN_LISTS = str.maketrans(dict.fromkeys(", #|&^;", "_"))


def write_exp(experiment: Experiment) -> dict[str, Any]:
    label_columns = experiment.classes[-experiment.outputs :]
    return {
        "experimentName": experiment.name,
        "experimentType": "classification",
        "batchSize": experiment.batch_size,
        "csvFilePath": PurePath(experiment.data).with_suffix(".csv").as_posix(),
        "numOfFeatures": str(experiment.features),
        "numOfLabels": str(experiment.outputs),
        "headersNames": ",".join(name.translate(_UNSAFE_IN_LISTS) for name in label_columns),
        "Phases": [
            {
                "phaseName": phase.name,
                "phaseType": phase.type,
                "sourcePieces": [_write_piece(stream, experiment.batch_size) for stream in phase.streams],
                "x_deploy": {"epochs": phase.epochs},
            }
            for phase in experiment.phases
        ],
        "x_deploy": {"classes": list(experiment.classes)} | {key: getattr(experiment, key) for key in _EXACT},
    }


def _write_piece(stream: Stream, batch_size: int) -> dict[str, Any]:
    return {
        "sourceName": stream.source,
        "startingSample": str(stream.start),
        "numOfBatches": str((stream.stop - stream.start) // batch_size),
        "workers": ",".join(stream.workers),
        "nerltensorType": "float",
        "x_deploy": {"rows": [stream.start, stream.stop]},
    }


def read_exp(exp: dict[str, Any]) -> Experiment:
    return Experiment(
        name=exp["experimentName"],
        features=int(exp["numOfFeatures"]),
        classes=tuple(exp["x_deploy"]["classes"]),
        outputs=int(exp["numOfLabels"]),
        batch_size=exp["batchSize"],
        phases=tuple(map(_read_phase, exp["Phases"])),
        **{key: exp["x_deploy"][key] for key in _EXACT},
    )


def _read_phase(phase: dict[str, Any]) -> Phase:
    streams = tuple(
        Stream(piece["sourceName"], tuple(piece["workers"].split(",")), *piece["x_deploy"]["rows"])
        for piece in phase["sourcePieces"]
    )
    return Phase(phase["phaseName"], phase["phaseType"], phase["x_deploy"]["epochs"], streams)
