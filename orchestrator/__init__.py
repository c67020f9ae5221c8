"""One YAML file to a running distributed machine-learning cluster. The Python API starts at `Project`."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "DeployError",
    "Project",
    "RunHandle",
    "RunResult",
    "SweepResult",
    "compare_runs",
    "describe_data",
    "import_spec",
    "write_report",
]
_MODULES = {
    "DeployError": "errors",
    "Project": "project",
    "RunHandle": "runs.handle",
    "RunResult": "results.record",
    "SweepResult": "results.study.sweep_result",
    "compare_runs": "results.study.gathering",
    "describe_data": "api.describe",
    "import_spec": "importer.translate",
    "write_report": "results.report.page",
}

if TYPE_CHECKING:
    from orchestrator.api.describe import describe_data
    from orchestrator.errors import DeployError
    from orchestrator.importer.translate import import_spec
    from orchestrator.project import Project
    from orchestrator.results.record import RunResult
    from orchestrator.results.report.page import write_report
    from orchestrator.results.study.gathering import compare_runs
    from orchestrator.results.study.sweep_result import SweepResult
    from orchestrator.runs.handle import RunHandle
else:

    def __getattr__(name: str) -> object:
        """Imported when first used, so that `deploy --help` is quick."""
        if name not in _MODULES:
            raise AttributeError(f"module 'orchestrator' has no attribute '{name}'")
        return getattr(importlib.import_module(f"orchestrator.{_MODULES[name]}"), name)
