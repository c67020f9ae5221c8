"""Why a device's Python will not do, as far as that can be told without fetching anything."""

from orchestrator.compiler.release.release import Release
from orchestrator.errors import Cause
from orchestrator.fleet.fleet import Observation
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.schema.playbook import PlaybookSpec


def shortfalls(cluster: Cluster, name: str, seen: Observation, release: Release, playbook: PlaybookSpec) -> list[Cause]:
    if seen.python_problem:
        # Another Python has answered in its place, and what that one lacks is beside the point.
        fix = "Correct the key. If it is meant for another machine, move it to a --devices file."
        if cluster.overlay:
            fix = f"Correct it where it is given: in {cluster.overlay.label} or that file's variables, or in the spec."
        return [Cause(f"its `python` is {cluster.devices[name].python}, and {seen.python_problem}", "no_python", fix)]
    return release.shortfalls + _without_wheels(seen, release, playbook)


def _without_wheels(seen: Observation, release: Release, playbook: PlaybookSpec) -> list[Cause]:
    wanted = [each for name, each in release.environments.items() if name not in seen.environments]
    if release.shortfalls:  # They cover the packages of single entities, but not those that all need.
        wanted = [each for each in wanted if not each.beside]
    if not (wanted and playbook.wheel_platforms):
        return []
    from orchestrator.fleet.packages.wheels import known_to_lack  # slow to import

    return [cause for environment in wanted for cause in known_to_lack(environment, playbook.wheel_platforms)]
