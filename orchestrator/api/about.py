"""The first fields of a new run's record."""

from importlib import metadata
from typing import Any

from orchestrator.api.selection import Selection
from orchestrator.results.record import new_run_name


def about_new_run(chosen: Selection) -> dict[str, Any]:
    return {
        "run": new_run_name(),
        "cluster": chosen.cluster.name,
        "target": chosen.target.name,
        "without": chosen.cluster.left_out,
        "settings": {each.key: each.recorded for each in chosen.cluster.document.overrides},
        "deploy": metadata.version("deploy-orchestrator"),
    }
