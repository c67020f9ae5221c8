"""A run as others may see it. Release 0.1.0 saved the values of `env` with its runs, so they are hidden on reading."""

import json
from dataclasses import replace
from pathlib import Path

from orchestrator.protocol.env_values import hide_values
from orchestrator.protocol.filenames import DEVICES_FILE, SPEC_FILE
from orchestrator.protocol.record import RunRecord
from orchestrator.spec.redaction import redact


def stored_spec(folder: Path) -> str:
    """With its devices file."""
    return _joined(_read(folder / SPEC_FILE), _read(folder / DEVICES_FILE))


def redacted_spec(folder: Path) -> str:
    return _joined(redact(_read(folder / SPEC_FILE)).text, _read(folder / DEVICES_FILE))


def stored_env(folder: Path) -> dict[str, str]:
    return redact(_read(folder / SPEC_FILE)).env


def redacted_record(record: RunRecord, env: dict[str, str]) -> RunRecord:
    """These are the fields that can quote the user's own code."""
    if not env:
        return record
    return replace(
        record,
        error=record.error and hide_values(record.error, env),
        notices=[hide_values(notice, env) for notice in record.notices],
        timeline=[replace(entry, text=hide_values(entry.text, env)) for entry in record.timeline],
    )


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _joined(*texts: bytes) -> str:
    return "\n".join(text.decode(json.detect_encoding(text), "replace") for text in texts if text)
