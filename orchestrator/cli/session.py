"""What every verb does around its work: progress on stderr, and the one place where errors become messages."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from orchestrator.cli.options import DEFAULT_SPEC
from orchestrator.errors import DeployError, Interrupted, UsageError

if TYPE_CHECKING:
    from orchestrator.project import Project


def print_json(value: Mapping[str, object]) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def reporting(as_json: bool = False, blank: Mapping[str, object] | None = None) -> Iterator[None]:
    """`blank` has the keys that this verb's JSON object promises even when it fails."""
    try:
        try:
            yield
        except OSError as error:
            if error.filename is None and not error.strerror:
                raise
            place = f"{error.filename}: " if error.filename else ""
            raise DeployError(
                f"{place}{error.strerror}. Check the path, its permissions and the free space.", "file_error"
            ) from None
    except DeployError as error:
        from orchestrator.cli.terminal import show_error

        show_error(str(error))
        if as_json:
            print_json({**(blank or {}), **error.to_json()})
        raise typer.Exit(error.exit_code) from None
    except KeyboardInterrupt:
        interruption = Interrupted("Interrupted. `deploy status` shows what is running.")
        print(f"\n{interruption}", file=sys.stderr)
        if as_json:
            print_json({**(blank or {}), **interruption.to_json()})
        raise typer.Exit(interruption.exit_code) from None


def require_spec(spec: Path, advice: str) -> None:
    """For a verb whose second argument is easily taken for something other than the spec."""
    from orchestrator.api.spec_origin import SpecOrigin

    if spec != DEFAULT_SPEC and not SpecOrigin.of_path(spec).exists:
        raise UsageError(f"the second argument names the spec, and there is none at {spec}. {advice}")


@contextmanager
def opened(spec: Path, on: str | None, devices: Path | None, accept_keys: bool = False) -> Iterator["Project"]:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.project import Project

    with Terminal() as terminal:
        yield Project(spec, on=on and on.lower(), devices=devices, accept_new_host_keys=accept_keys, events=terminal)
