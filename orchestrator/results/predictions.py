"""Put the workers' answers into one CSV file for each prediction phase, by input row."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.cells import is_number
from orchestrator.datasets.order import Order
from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER
from orchestrator.protocol.places import OFFSET_BITS, UNTRACED
from orchestrator.protocol.tensor_files import unpack

_TYPES = {"F32": "<f4", "F64": "<f8", "I64": "<i8"}
_ROWS = 50_000
_NO_ROW = np.iinfo(np.int64).max  # so that such lines come last
Columns = dict[str, NDArray[Any]]  # the user's answers are numbers of any type, or class names


def write_predictions(folder: Path, complete: list[str]) -> None:
    experiment = read_exp(json.loads(next(folder.glob("exp_*.json")).read_bytes()))
    for phase in (each for each in experiment.phases if (folder / PREDICTIONS_FOLDER / each.name).is_dir()):
        parts = folder / PREDICTIONS_FOLDER / phase.name
        if phase.name in complete:
            order = Order(phase.data.rows or 0, phase.data, experiment.rows_seed)
            rows = [order.rows(each.start, each.stop, each.is_shuffled) for each in phase.streams if not each.own_rows]
            tables = [_columns(owner, phase, rows) for owner in sorted(parts.iterdir())]
            _write(parts.with_name(f"{phase.name}.csv"), tables)
            shutil.rmtree(parts)


def _columns(owner: Path, phase: Phase, rows: list[NDArray[np.int64]]) -> Columns:
    files = [unpack(path.read_bytes())[0] for path in sorted(owner.glob("*.safetensors"))]
    read = {
        key: np.concatenate([np.frombuffer(x[key].content, _TYPES[x[key].dtype]).reshape(x[key].shape) for x in files])
        for key in files[0]
    }
    streams, offsets = np.divmod(read["places"], 1 << OFFSET_BITS)
    starts = np.cumsum([0, *map(len, rows)])
    given = read["given"]
    right = read["right"]
    traced = offsets != UNTRACED
    numbers = np.full(len(given), _NO_ROW)
    numbers[traced] = np.concatenate(rows)[(starts[streams] + offsets)[traced]]
    columns: Columns = {"row": numbers, "worker": np.full(len(given), owner.name, object)}
    if "participant" in read:
        columns["participant"] = read["participant"]
    if given.dtype.kind == "i":
        names = np.array([_as_text(name) for name in phase.data.classes], object)
        is_named = len(names) and max(given.max(), right.max()) < len(names) and min(given.min(), right.min()) >= 0
        columns["prediction"] = names[given] if is_named else given
        if right.size and right.min() >= 0:
            columns["label"] = names[right] if is_named else right
    else:
        for name, values in (("prediction", given), ("label", right)):
            columns |= {f"{name}{index + 1}" if values.shape[1] > 1 else name: x for index, x in enumerate(values.T)}
    return columns | {key: read[key] for key in ("confidence", "error") if key in read}


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name[:1] in "=+-@\t\r" and not is_number(name) else name


def _write(path: Path, tables: list[Columns]) -> None:
    """In the order of the rows. Models of different kinds leave each other's columns empty."""
    names = list(dict.fromkeys(name for table in tables for name in table))
    whole = {
        name: np.concatenate([table.get(name, np.full(len(table["row"]), "", object)) for table in tables])
        for name in names
    }
    order = np.argsort(whole["row"], kind="stable")
    if (untraced := whole["row"] == _NO_ROW).any():
        whole["row"] = np.where(untraced, "", whole["row"].astype(object))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(names)
        for start in range(0, len(order), _ROWS):
            parts = (whole[name][order[start : start + _ROWS]] for name in names)
            writer.writerows(zip(*((x.astype(str) if x.dtype.kind == "f" else x).tolist() for x in parts), strict=True))
