"""Which participants each member answers for, where each has personal tensors or held-out rows of its own."""

from orchestrator.domain.topology import Worker
from orchestrator.runtime.server.teams import Team


def participants_of(worker: Worker, team: Team) -> range:
    """In a population, those whose `home_of` it is. In a prediction a worker is a team alone, and so has them all.

    An ordinary member keeps its number when the cluster goes without others.
    """
    population = worker.group.participants if worker.group else None
    if not population:
        return range(worker.rank, worker.rank + 1)
    return range(team.members.index(worker.name), population, len(team.members))
