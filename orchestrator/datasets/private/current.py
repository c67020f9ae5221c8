"""Keep the conversions that a device's sources are using out of reach of pruning.

A run asks a device several questions, and each is answered by a new process, whose leases end with it. So each source
notes its conversions in a file, and whoever converts another file first leases all that are noted.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator import locations
from orchestrator.cache import CONVERTED_DATA
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.fingerprint import fingerprint
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.reading import Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.storage import json_bytes, write_private

MOST_READINGS = 4  # of one file. A run's phases may read it in different ways.
NOTE_SECONDS = 24 * 3600  # An older note belongs to no run that is still starting, and its source may be gone.


@dataclass(frozen=True)
class _Conversions:
    fingerprint: str  # of the source's file
    names: tuple[str, ...]  # the latest first


def open_for_source(source: str, path: Path, reading: Reading) -> Dataset:
    noted = _noted_conversions()
    content = fingerprint(path)
    own = noted.pop(source, None)
    earlier = own.names if own and own.fingerprint == content else ()  # An edited file's old copies may go.
    others = [name for conversions in noted.values() for name in conversions.names]
    leases = [CONVERTED_DATA.lease(name) for name in (*others, *earlier)]
    dataset = open_dataset(path, reading)
    for lease in leases:
        lease.keep_for(dataset)
    names = tuple(dict.fromkeys([dataset.name, *earlier]))[:MOST_READINGS]
    write_private(locations.cache("current", f"{source}.json"), json_bytes(to_json(_Conversions(content, names))))
    return dataset


def _noted_conversions() -> dict[str, _Conversions]:
    noted = {}
    for path in locations.cache("current").glob("*.json"):
        try:
            if time.time() - path.stat().st_mtime < NOTE_SECONDS:
                noted[path.stem] = from_json(_Conversions, json.loads(path.read_bytes()))
        except ValueError:
            continue  # A power cut can leave a note empty. Its source writes it again.
    return noted
