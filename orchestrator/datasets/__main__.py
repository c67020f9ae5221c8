"""On a source's device: answer one question about its own data file, from standard input."""

import json
import os
import sys
from typing import Any

from orchestrator import locations
from orchestrator.datasets.private.answers import Answers
from orchestrator.datasets.private.problems import Mistake
from orchestrator.datasets.problem import DataError
from orchestrator.domain.codec import to_json


def main(source: str, file: str, reading: Any, topic: str, details: dict[str, Any]) -> None:
    log = locations.cache(f"{source}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    # After a crash the operator is shown the output. Libraries print cells, also from outside Python.
    print(f"What it printed may quote the data, so it stays on the device, in {log}", flush=True)
    with open(os.dup(sys.stdout.fileno()), "w") as operator, log.open("ab") as kept:
        os.dup2(kept.fileno(), sys.stdout.fileno())
        os.dup2(kept.fileno(), sys.stderr.fileno())
        answers = Answers(file, reading, log)
        try:
            reply = {"answer": getattr(answers, topic)(**details)}
        except (DataError, OSError) as error:
            print(_in_full(error, file), file=sys.stderr)
            reply = {"mistake": to_json(Mistake.of(error, answers.reading.labels_file)), "log": str(log)}
        print(json.dumps(reply), file=operator)


def _in_full(error: DataError | OSError, file: str) -> str:
    if isinstance(error, OSError):
        return str(error)
    return f"{error.file or file}:{error.line}: {error.cause}\n  fix: {error.fix}"


main(**json.load(sys.stdin))
