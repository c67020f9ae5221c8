"""How a data file is to be read: which columns are what, and what the labels are taken for."""

import re
from dataclasses import dataclass

from orchestrator.datasets.problem import DataError
from orchestrator.formats.flow import Padding

CLASSES, VALUES, EITHER, IGNORED, RAW = "classes", "values", "either", "ignored", "raw"
WHOLE = "whole"  # classes if the labels are names, one-hot or whole numbers: for describing a file without a model


@dataclass(frozen=True)
class Reading:
    meaning: str = CLASSES
    named: tuple[str, ...] = ()  # the label columns, by header name or index
    trailing: int | None = None  # or so many at the end
    features: int | None = None  # if neither is said, a table this wide has no labels; any other has one, last
    labels_file: str | None = None
    columns: tuple[str, ...] = ()  # the features, if not all the other columns
    ignore: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()  # in an .npz file: the features, and perhaps the labels
    image: tuple[int, ...] | None = None  # the rows, columns and channels that pictures are brought to
    channels_first: bool = False
    pad: Padding | None = None


def find_columns(names: tuple[str, ...], header: tuple[str, ...], width: int, line: int) -> list[int]:
    places: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        places.setdefault(name.strip().casefold(), []).append(index)
    found = []
    for name in names:
        matches = places.get(name.strip().casefold(), [])
        if len(matches) > 1:
            raise DataError(line, f"{len(matches)} columns are named '{name}'", "give its index from 0 instead")
        if not matches and not (re.fullmatch(r"-?\d{1,9}", name, re.ASCII) and -width <= int(name) < width):
            known = f"one of {', '.join(header[:20])}, or " if header else ""
            raise DataError(line, f"there is no column '{name}'", f"use {known}an index from 0 to {width - 1}")
        found.append(matches[0] if matches else int(name) % width)
    return found
