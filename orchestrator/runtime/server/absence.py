"""What can go on without some workers and sources. No I/O here."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from orchestrator.domain.experiment import Phase
from orchestrator.runtime.server.run import Run


@dataclass(frozen=True)
class Reduced:
    """A prediction, as those who are there can make it."""

    phase: Phase
    left_out: tuple[str, ...] = ()  # workers
    unscored: int = 0  # rows


def prediction_without(run: Run, phase: Phase, absent: Collection[str]) -> Reduced | None:
    """None if their groups do not allow it. Members hold the same weights, so any can take another's rows."""
    streamed = {name for stream in phase.streams for name in stream.workers}
    fed = {name for stream in phase.streams if stream.source not in absent for name in stream.workers}
    left_out = {name for name in streamed if name in absent or name not in fed}
    touched = left_out.union(*(stream.workers for stream in phase.streams if stream.source in absent))
    groups = [run.workers[name].group for name in touched]
    if any(run.workers[name].is_server for name in touched) or not all(each and each.min_members for each in groups):
        return None
    lost = Counter(group for name in left_out if (group := run.workers[name].group))
    if any(len(run.topology.members[group.name]) - count < (group.min_members or 0) for group, count in lost.items()):
        return None
    streams, unscored = [], 0
    for stream in phase.streams:
        workers = [name for name in stream.workers if name not in left_out]
        if not workers and not stream.own_rows:  # The rows of a source's own file go only where the spec sends them.
            weights = run.workers[stream.workers[0]].weights_name
            workers = sorted(name for name in streamed - left_out if run.workers[name].weights_name == weights)
        if workers and stream.source not in absent:
            streams.append(replace(stream, workers=tuple(workers)))
        else:
            unscored += stream.rows
    return Reduced(replace(phase, streams=tuple(streams)), tuple(sorted(left_out)), unscored) if streams else None


def advice_on_absence(run: Run, names: Collection[str], phase: Phase) -> str:
    """A sentence to end an error with, if `min_members` would have let the run go on without these."""
    workers = {name for name in names if name in run.workers and not run.workers[name].is_server}
    workers.update(*(stream.workers for stream in phase.streams if stream.source in names))
    for name in sorted(workers):
        group = run.workers[name].group
        if not group or not group.traits.tolerates_absence or workers.issuperset(run.topology.members[group.name]):
            continue
        if group.min_members:
            return f" {group.name} goes on only while {group.min_members} members are there, by its `min_members`."
        return f" With groups.{group.name}.min_members, the group goes on without members that are away."
    return ""
