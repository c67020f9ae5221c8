"""The first fields of a new run's record."""

import functools
from importlib import metadata

from orchestrator.api.selection import Selection
from orchestrator.protocol.record import RunAbout
from orchestrator.results.record import new_run_name


@functools.cache
def deploy_version() -> str:
    return metadata.version("deploy-orchestrator")


def about_new_run(chosen: Selection) -> RunAbout:
    return RunAbout(
        run=new_run_name(),
        cluster=chosen.cluster.name,
        target=chosen.target.name,
        without=list(chosen.cluster.left_out),
        settings={each.key: each.recorded for each in chosen.cluster.document.overrides},
        deploy=deploy_version(),
    )
