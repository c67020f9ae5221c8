"""Who keeps which part of each stream's rows, in a phase that is compiled."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.domain.experiment import Phase, Stream
from orchestrator.domain.topology import Worker, splits_rows
from orchestrator.protocol.partitions import LONE_WORKERS
from orchestrator.spec.cluster import Cluster


class Share(NamedTuple):
    participant: int
    worker: str | None  # None in a group with `participants`
    source: str
    trained: range  # of the stream's rows
    held_out: range  # of the rows that the stream's shares hold out


def shares_by_group(cluster: Cluster, phase: Phase) -> dict[str, list[Share]]:
    """In order of the participants, for the groups that draw rounds, and for everyone under a `split`.

    It leaves out the rows of a file on a device, which must not be told.
    """
    if not phase.trains:
        return {}
    workers = cluster.workers()
    numbers = _numbers(workers, phase)
    found: dict[str, list[Share]] = {}
    without_shares: set[str] = set()
    for stream in phase.streams:
        source, fed = cluster.entities[stream.source], [workers[name] for name in stream.workers]
        if source.file or stream.rows <= 0:
            continue
        if fed[0].group and fed[0].group.participants:
            shares = (Share(n, None, source.name, *each) for n, each in enumerate(cuts_of(stream, len(stream.shares))))
            found[fed[0].group.name] = list(shares)
            continue
        is_split = splits_rows(source, fed, phase.rounds)
        is_dealt = not is_split and len(fed) > 1 and source.policy != "casting"
        cuts = cuts_of(stream, len(fed)) if is_split else itertools.repeat(next(cuts_of(stream, 1)))
        for worker, cut in zip(fed, cuts, strict=False):
            group = worker.group
            name = group.name if group else LONE_WORKERS
            if is_dealt or any(each.group and each.group.traits.is_staged for each in fed):
                without_shares.add(name)
            elif phase.data.split or (group and group.draws_rounds(phase.rounds)):
                found.setdefault(name, []).append(Share(numbers[worker.name], worker.name, source.name, *cut))
    return {
        name: sorted(own, key=lambda share: share.participant)
        for name, own in found.items()
        if name not in without_shares
    }


def _numbers(workers: dict[str, Worker], phase: Phase) -> dict[str, int]:
    """A member's is its place in its group. Lone workers count in the order of their streams."""
    teams: dict[str, list[str]] = {}
    for worker in sorted(workers.values(), key=lambda worker: worker.rank):
        if worker.group and not worker.is_server:
            teams.setdefault(worker.group.name, []).append(worker.name)
    streamed = dict.fromkeys(name for stream in phase.streams for name in stream.workers)
    teams[LONE_WORKERS] = [name for name in streamed if not workers[name].group]
    return {name: number for names in teams.values() for number, name in enumerate(names)}


def cuts_of(stream: Stream, count: int) -> Iterator[tuple[range, range]]:
    """The trained and the held-out rows of each share."""
    even = (stream.rows * number // count for number in range(count + 1))
    trained = itertools.pairwise(itertools.accumulate(stream.shares, initial=0) if stream.shares else even)
    held_out = itertools.pairwise(itertools.accumulate(stream.own_shares or [0] * count, initial=0))
    return ((range(*own), range(*held)) for own, held in zip(trained, held_out, strict=True))
