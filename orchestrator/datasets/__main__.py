"""On a source's device: answer one question about its own data file, from standard input."""

import json
import os
import sys
from pathlib import Path

from orchestrator import locations
from orchestrator.datasets.private.answers import Answers
from orchestrator.datasets.private.problems import Mistake
from orchestrator.datasets.problem import DataError
from orchestrator.domain.codec import to_json
from orchestrator.errors import DeployError

MAX_LOG_BYTES = 1 << 20


def main(source: str, file: str, reading: object, topic: str, details: dict[str, object]) -> None:
    log = _rotated_log(source)
    # After a crash the operator is shown the output. Libraries print cells, also from outside Python.
    print(f"What it printed may quote the data, so it stays on the device, in {log}", flush=True)
    with open(os.dup(sys.stdout.fileno()), "w") as operator, log.open("ab") as kept:
        os.dup2(kept.fileno(), sys.stdout.fileno())
        os.dup2(kept.fileno(), sys.stderr.fileno())
        answers = Answers(source, file, reading, log)
        try:
            reply = {"answer": getattr(answers, topic)(**details)}
        except (DataError, OSError) as error:
            print(_in_full(error, file), file=sys.stderr)
            reply = {"mistake": to_json(Mistake.of(error, answers.reading.labels_file)), "log": str(log)}
        except DeployError as error:  # It is about the cache, and quotes no data.
            print(error, file=operator)
            raise SystemExit(1) from None
        print(json.dumps(reply), file=operator)


def _rotated_log(source: str) -> Path:
    log = locations.cache(f"{source}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.replace(log.with_name(f"{log.name}.1"))
    return log


def _in_full(error: DataError | OSError, file: str) -> str:
    if isinstance(error, OSError):
        return str(error)
    return f"{error.file or file}:{error.line}: {error.cause}\n  fix: {error.fix}"


main(**json.load(sys.stdin))
