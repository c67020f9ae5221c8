"""A run as others may see it. Release 0.1.0 saved the values of `env` with its runs, so they are hidden on reading."""

import json
from dataclasses import replace
from typing import Any

from orchestrator.protocol.env_values import hide_values
from orchestrator.protocol.filenames import DEVICES_FILE, SPEC_FILE
from orchestrator.results.record import RunResult
from orchestrator.spec.redaction import redact


def stored_spec(run: RunResult) -> str:
    """With its devices file."""
    return _joined(_read(run, SPEC_FILE), _read(run, DEVICES_FILE))


def redacted_spec(run: RunResult) -> str:
    return _joined(redact(_read(run, SPEC_FILE)).text, _read(run, DEVICES_FILE))


def redacted_run(run: RunResult) -> RunResult:
    return replace(run, record=redacted_record(run.record, redact(_read(run, SPEC_FILE)).env))


def redacted_record(record: dict[str, Any], env: dict[str, str]) -> dict[str, Any]:
    """These are the fields that can quote the user's own code."""
    record = dict(record)
    if record.get("error"):
        record["error"] = hide_values(record["error"], env)
    if "notices" in record:
        record["notices"] = [hide_values(notice, env) for notice in record["notices"]]
    if "timeline" in record:
        record["timeline"] = [event | {"text": hide_values(event["text"], env)} for event in record["timeline"]]
    return record


def _read(run: RunResult, name: str) -> bytes:
    path = run.folder / name
    return path.read_bytes() if path.is_file() else b""


def _joined(*texts: bytes) -> str:
    return "\n".join(text.decode(json.detect_encoding(text), "replace") for text in texts if text)
