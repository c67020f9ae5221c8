"""Read who got which rows from a run's folder, as docs/partitions.md says. It imports nothing of the product's."""

import csv
from pathlib import Path


def shares(run_folder: Path, phase: str, group: str, held_out: bool = False) -> list[list[int]]:
    """The rows of each participant, in the order of its share."""
    found: dict[int, list[int]] = {}
    with Path(run_folder, "partitions", phase, f"{group}.csv").open(newline="") as file:
        for line in csv.DictReader(file):
            own = found.setdefault(int(line["participant"]), [])
            if int(line["held_out"]) == held_out:
                own.append(int(line["row"]))
    return [found.get(number, []) for number in range(max(found) + 1)]
