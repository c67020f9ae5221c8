"""One YAML file to a running distributed machine-learning cluster. The Python API starts at `Project`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.api.describe import describe_data
    from orchestrator.errors import DeployError
    from orchestrator.importer.translate import import_spec
    from orchestrator.project import Project
    from orchestrator.results.record import RunResult
    from orchestrator.results.report.page import write_report

__all__ = ["DeployError", "Project", "RunResult", "describe_data", "import_spec", "write_report"]
_HOMES = dict(
    zip(
        __all__,
        ("errors", "project", "results.record", "api.describe", "importer.translate", "results.report.page"),
        strict=True,
    )
)


def __getattr__(name: str) -> Any:
    """Imported when first used, so that `deploy --help` is quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'orchestrator' has no attribute '{name}'")
    return getattr(importlib.import_module(f"orchestrator.{_HOMES[name]}"), name)
