"""The one place where a run's record is made: from its events, in order, and then from how it was followed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import PurePosixPath

from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.record import (
    EntityUsage,
    GroupTotals,
    PhaseProgress,
    PhaseRecord,
    RunAbout,
    RunRecord,
    TimelineEntry,
)
from orchestrator.results.privacy.spending import with_epsilons

MAX_CHECKPOINT_ENTRIES = 5000  # in the timeline


@dataclass(frozen=True)
class DeviceFindings:
    """What only the devices can tell of a run."""

    entities: Mapping[str, EntityUsage] = field(default_factory=dict)
    kills: list[TimelineEntry] = field(default_factory=list)  # of entities that ran out of memory
    restarts: list[TimelineEntry] = field(default_factory=list)


def blank_record(about: RunAbout) -> RunRecord:
    return RunRecord(**{each.name: getattr(about, each.name) for each in fields(RunAbout)})


class RecordFold:
    def __init__(self, about: RunAbout) -> None:
        """`about` stands in until the first event says it all."""
        self.last_number = 0
        self.progress: PhaseProgress | None = None  # of the phase in progress
        self.is_over = False
        self.record = blank_record(about)
        self._checkpoints = 0

    def add(self, logged: LoggedEvent) -> None:
        self.last_number = logged.number
        self.note_age(logged.seconds)
        match logged.event:
            case events.RunStarted(about, _, earlier):
                self.record = replace(blank_record(about), interrupted=self.record.interrupted)
                if earlier:
                    self.record = replace(self.record, routers=earlier.routers, links=earlier.links)
                    self._add_phases(earlier.phases)
            case events.PhaseStarted(name):
                self.record.timeline.append(TimelineEntry(logged.seconds, "phase", name))
            case events.PhaseProgressed(progress):
                self.progress = progress
            case events.PhaseEnded(phase, routers, links):
                self.progress = None
                self.record = replace(self.record, routers=routers, links=links)
                self._add_phases([phase])
            case events.RoundsPaid(group, phase_name, rounds):
                account = self.record.privacy[group].after(phase_name, rounds)
                self.record = replace(self.record, privacy=self.record.privacy | {group: account})
            case events.Noticed(text):
                self.record.notices.append(text)
                self.record.timeline.append(TimelineEntry(logged.seconds, "fault", "", text))
            case events.UpdatesDropped(worker, count):
                self.record.timeline.append(TimelineEntry(logged.seconds, "straggler", worker, f"{count} dropped"))
            case events.FileStored(name):
                self._note_file(PurePosixPath(name), logged.seconds)
            case events.CancelRequested():
                self.note_cancel()
            case events.RunEnded(error):
                if error:
                    self.record.timeline.append(TimelineEntry(logged.seconds, "fault", "", error.splitlines()[0]))
                self.end(error)

    def note_age(self, seconds: float) -> None:
        if not self.is_over:
            self.record = replace(self.record, seconds=max(seconds, self.record.seconds))

    def note_cancel(self) -> None:
        if not self.is_over:
            self.record = replace(self.record, interrupted=True)

    def end(self, error: str | None) -> None:
        """For a run whose events do not say how it ended, its follower does."""
        self.is_over = True
        was_stopped = self.record.interrupted and error is not None
        self.record = replace(self.record, ok=error is None, error=error, interrupted=was_stopped)

    def adopt(self, record: RunRecord) -> None:
        """A run of release 0.1.0 has no events, and at best a record."""
        self.record = record
        self.end(record.error)

    def final(self, findings: DeviceFindings, *, is_collected: bool) -> RunRecord:
        record = self.record
        kill_notices = [kill.text for kill in findings.kills]
        error = record.error
        if error and not record.interrupted:
            error += "".join(f"\n  {notice}" for notice in dict.fromkeys(kill_notices))
        record = replace(
            record,
            error=error,
            collected=is_collected,
            phases=[*record.phases, _unfinished(self.progress)] if self.progress else record.phases,
            notices=record.notices + kill_notices,
            entities=dict(findings.entities) or record.entities,
            timeline=sorted([*record.timeline, *findings.kills, *findings.restarts], key=lambda entry: entry.seconds),
        )
        return with_epsilons(record)

    def _add_phases(self, more: list[PhaseRecord]) -> None:
        phases = [*self.record.phases, *more]
        names = dict.fromkeys(name for phase in phases for name in phase.groups)
        groups = {name: _sum(phase.groups[name] for phase in phases if name in phase.groups) for name in names}
        self.record = replace(self.record, phases=phases, groups=groups)

    def _note_file(self, path: PurePosixPath, seconds: float) -> None:
        is_wanted_checkpoint = path.parts[0] == "checkpoints" and path.stem.isdecimal()
        if is_wanted_checkpoint and self._checkpoints < MAX_CHECKPOINT_ENTRIES:
            self._checkpoints += 1
            text = f"at iteration {int(path.stem)}"
            self.record.timeline.append(TimelineEntry(seconds, "checkpoint", path.parent.name, text))


def _sum(groups: Iterable[GroupTotals]) -> GroupTotals:
    """Of one group's phases, in order. A phase's epsilon has those before it in it already."""
    total = GroupTotals()
    for group in groups:
        spent = total if group.epsilon is None else group
        total = GroupTotals(
            rounds=total.rounds + group.rounds,
            dropped=total.dropped + group.dropped,
            bytes_up=total.bytes_up + group.bytes_up,
            bytes_down=total.bytes_down + group.bytes_down,
            epsilon=spent.epsilon,
            delta=spent.delta,
        )
    return total


def _unfinished(progress: PhaseProgress) -> PhaseRecord:
    return PhaseRecord(
        name=progress.name,
        type=progress.type,
        complete=False,
        seconds=progress.seconds,
        planned=progress.planned,
        batches=progress.batches,
        dropped=progress.dropped,
        counters=progress.counters,
        validation=progress.validation,
    )
