"""A playbook whose ports let anyone in starts on real devices only if the spec trusts their network."""

from orchestrator.api.selection import Selection
from orchestrator.errors import SpecProblem


def open_port_problems(chosen: Selection) -> list[SpecProblem]:
    """A simulation has none, since other machines cannot reach its ports."""
    cluster = chosen.cluster
    document = cluster.document
    is_open = cluster.playbook is not None and cluster.playbook.spec.unencrypted
    if chosen.target.name != "ssh" or not is_open or cluster.is_trusted:
        return []
    cause = "it opens ports with no authentication or encryption, which anyone who reaches the devices could use"
    fix = "say `network: trusted` if that is safe, or simulate the cluster with --on docker"
    return [SpecProblem(document.label, document.line(("playbook",)), "playbook", cause, fix)]
