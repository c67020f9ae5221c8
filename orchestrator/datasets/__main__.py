"""On a source's device: describe its own data file, or cut it into pieces. Only sums go back to the operator."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.datasets.dataset import Dataset, open_dataset, open_headers
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.formats.records import from_json, to_json
from orchestrator.storage import write_whole


def describe(path: str, reading: Any, only_headers: bool) -> dict[str, Any]:
    how = from_json(Reading, reading)
    how = replace(how, labels_file=how.labels_file and os.path.expanduser(how.labels_file))
    try:
        return {"found": to_json((open_headers if only_headers else open_dataset)(Path(path).expanduser(), how))}
    except DataError as error:
        return {"problem": [error.line, error.cause, error.fix, error.file]}
    except OSError as error:
        return {"problem": [1, f"it cannot be read: {error.strerror}", "check the source's `file`", error.filename]}


def cut(dataset: Any, seed: int, pieces: dict[str, Any], measured: list[list[Any]]) -> list[dict[str, Any]]:
    cutter = Cutter(from_json(Dataset, dataset), seed)
    for name, piece in pieces.items():
        write_whole(Path(os.environ["DEPLOY_DATA"], name), cutter.content(from_json(Cut, piece)))
    return [cutter.measure([from_json(Cut, each) for each in trained]) for trained in measured]


question = json.load(sys.stdin)
print(json.dumps(describe(**question) if "path" in question else cut(**question)))
