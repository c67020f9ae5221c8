"""A phase's figures, from what its sources and workers have reported so far."""

from dataclasses import replace

from orchestrator.domain.experiment import Phase
from orchestrator.protocol import record
from orchestrator.protocol.record import with_scores
from orchestrator.protocol.reports import MemberResult, VoteResult
from orchestrator.protocol.saved_state import CurvePoint, LossSum
from orchestrator.protocol.score_totals import ScoreTotals
from orchestrator.protocol.status import Counters
from orchestrator.runtime.server.accounting import batches, lane_counts, planned_for
from orchestrator.runtime.server.history import EpochLosses, summed
from orchestrator.runtime.server.own_scores import summarised
from orchestrator.runtime.server.participant_checks import Standing
from orchestrator.runtime.server.scores import by_class, scores
from orchestrator.runtime.server.team_driver import Stage, TeamDriver
from orchestrator.runtime.transport.roles import Member
from orchestrator.statistics import MIN_ROWS


class Summary:
    def __init__(
        self, phase: Phase, drivers: list[TeamDriver], heard: dict[str, Member], voters: dict[str, list[str]]
    ) -> None:
        self._phase, self._drivers, self._heard, self._voters = phase, drivers, heard, voters
        self._driver_of = {member: driver for driver in drivers for member in driver.team.members}

    def progress(self, seconds: float) -> record.PhaseProgress:
        statuses = [driver.status_of(name) for name, driver in self._driver_of.items() if not driver.private]
        losses = [status.loss for status in statuses if status.loss]
        return record.PhaseProgress(
            name=self._phase.name,
            type=self._phase.type,
            seconds=seconds,
            planned=sum(map(planned_for, self._drivers)),
            batches=_total([counts for lanes in self._lanes().values() for counts in lanes.values()]),
            dropped=sum(self.dropped().values()),
            loss=sum(total for total, _ in losses) / sum(rows for _, rows in losses) if losses else None,
            counters=_counters([self._counters_of(name) for name in self._driver_of]),
            validation={name: curve[-1:] for name, curve in self._validations().items()},
        )

    def phase_record(self, seconds: float, attempts: int, is_complete: bool) -> record.PhaseRecord:
        progress, lanes = self.progress(seconds), self._lanes()
        sources = {}
        for stream in self._phase.streams:
            workers = {name: counts[stream.source] for name, counts in lanes.items() if stream.source in counts}
            sources[stream.source] = record.SourceRecord(_total(list(workers.values())), workers)
        phase = record.PhaseRecord(
            name=progress.name,
            type=progress.type,
            complete=is_complete,
            seconds=seconds,
            planned=progress.planned,
            batches=progress.batches,
            attempts=attempts,
            dropped=progress.dropped,
            absent=[name for name, driver in self._driver_of.items() if name not in (*driver.active, *driver.results)],
            counters=progress.counters,
            validation=self._validations(),
            groups={driver.team.name: _group(driver) for driver in self._drivers if driver.team.group},
            sources=sources,
            workers={name: self._worker(name, _total(list(lanes[name].values()))) for name in self._driver_of},
        )
        return self._with_results(phase) if all(each.stage is Stage.DONE for each in self._drivers) else phase

    def votes(self) -> dict[str, VoteResult]:
        counted = {group: self._driver_of[names[0]].results[names[0]].vote for group, names in self._voters.items()}
        return {group: vote for group, vote in counted.items() if vote}

    def dropped(self) -> dict[str, int]:
        statuses = (driver.group_status() for driver in self._drivers if driver.team.servers)
        return {name: count for status in statuses for name, count in status.dropped.items() if count}

    def _with_results(self, phase: record.PhaseRecord) -> record.PhaseRecord:
        votes = self.votes()
        voting = {name for names in self._voters.values() for name in names}
        totals = [self._scores_of(name) for name in self._driver_of if name not in voting]
        totals += [vote.scores for vote in votes.values()]
        losses = summed(map(self._losses_of, self._driver_of))
        means = _means(losses)
        best = {}
        for driver in self._drivers:
            state = driver.evaluator.state
            if state.best_at and state.keeps_best:
                best[driver.team.name] = record.BestWeights(state.best_at.iteration, state.best_at.epoch)
        phase = replace(
            phase,
            loss=means[-1] if means else None,
            epoch_losses=means,
            samples=sum(loss.rows for loss in losses.values()),
            skipped=max(0, phase.planned - phase.batches.done),
            best=best,
            votes={
                name: with_scores(record.VoteRecord(samples=vote.samples, votes=vote.votes), scores([vote.scores]))
                for name, vote in votes.items()
            },
        )
        if not self._has_too_few_rows() and (found := by_class(totals, self._phase.data.classes)):
            phase = replace(phase, classes=found.classes, confusion=found.confusion)
        return with_scores(phase, scores(totals))

    def _worker(self, name: str, counts: record.Batches) -> record.WorkerRecord:
        driver = self._driver_of[name]
        worker = record.WorkerRecord(batches=counts, dropped=driver.group_status().dropped.get(name, 0))
        losses = self._losses_of(name)
        means = _means(losses)
        worker = replace(
            worker,
            loss=means[-1] if means else None,
            epoch_losses=means,
            samples=sum(loss.rows for loss in losses.values()),
        )
        result = driver.results.get(name)
        if not result:
            return worker
        return replace(
            with_scores(worker, scores([result.scores])),
            processor=result.processor,
            iterations=result.iterations,
            torch=result.torch,
            counters=_counters([result.log.counters]),
            curve=_mean_losses(result.log.curve) if self._phase.trains else [],
        )

    def _result_of(self, name: str) -> MemberResult | None:
        return self._driver_of[name].results.get(name)

    def _losses_of(self, name: str) -> EpochLosses:
        result = self._result_of(name)
        driver = self._driver_of[name]
        latest = result.log.epochs if result else driver.evaluator.state.open_epochs.get(name, {})
        return summed([driver.keeper.history.losses.get(name, {}), latest])

    def _scores_of(self, name: str) -> ScoreTotals:
        """A member that was not drawn in its group's last epoch has scores of older weights, which do not count."""
        driver, result = self._driver_of[name], self._result_of(name)
        if not result:
            return ScoreTotals()
        last_epoch = max(each.log.scored_epoch for each in driver.results.values())
        return ScoreTotals() if driver.team.rounds and result.log.scored_epoch < last_epoch else result.scores

    def _counters_of(self, name: str) -> Counters:
        if self._driver_of[name].private:
            return Counters()
        result = self._result_of(name)
        return result.log.counters if result else self._driver_of[name].status_of(name).counters or Counters()

    def _lanes(self) -> dict[str, dict[str, record.Batches]]:
        """By worker, and then by source."""
        lanes = {}
        for name, driver in self._driver_of.items():
            if driver.private:
                lanes[name] = driver.private.lane_counts(name, driver.group_status().rounds)
            else:
                lanes[name] = lane_counts(driver, name, self._heard)
        return lanes

    def _validations(self) -> dict[str, list[record.Validation]]:
        curves = {driver.team.name: driver.keeper.history.validations for driver in self._drivers}
        return {name: curve for name, curve in curves.items() if curve}

    def _has_too_few_rows(self) -> bool:
        """The classes of a few rows that must stay on their devices would give their labels away."""
        streams = self._phase.streams
        return any(stream.own_rows for stream in streams) and sum(stream.rows for stream in streams) < MIN_ROWS


def _group(driver: TeamDriver) -> record.GroupRecord:
    status, first = driver.group_status(), driver.team.members[0]
    standing = driver.evaluator.final_standing if driver.stage is Stage.DONE else Standing()
    return record.GroupRecord(
        rounds=status.rounds,
        dropped=sum(status.dropped.values()),
        bytes_up=status.bytes_up,
        bytes_down=status.bytes_down,
        backend=driver.results[first].backend if first in driver.results else driver.status_of(first).backend,
        missed={name: status.missed[name] for name in sorted(status.missed)},
        participants=driver.team.group.participants if driver.team.group else None,
        personal=sorted(standing.personal.start),
        own_rows=summarised(standing.scores) if standing.scores else None,
    )


def _means(losses: EpochLosses) -> list[float | None]:
    """Up to the last epoch that has any. Each stands at its epoch."""
    means = {epoch: each.loss / each.rows for epoch, each in losses.items() if each.rows}
    return [means.get(epoch) for epoch in range(max(means, default=-1) + 1)]


def _total(counts: list[record.Batches]) -> record.Batches:
    return batches(sum(each.sent for each in counts), sum(each.done for each in counts))


def _counters(tasks: list[Counters]) -> dict[str, float]:
    """What tasks add to is summed. What they set is the first task's."""
    totals: dict[str, float] = {}
    for counters in tasks:
        for name, amount in counters.added.items():
            totals[name] = totals.get(name, 0) + amount
    for counters in reversed(tasks):
        totals |= counters.fixed
    return dict(sorted(totals.items()))


def _mean_losses(curve: list[CurvePoint]) -> list[tuple[int, float]]:
    """One for each iteration. A worker that runs several participants in a round has several points there."""
    sums: dict[int, LossSum] = {}
    for point in curve:
        sums[point.iteration] = sums.get(point.iteration, LossSum(0, 0)).plus(LossSum(point.loss, point.rows))
    return [(iteration, total.loss / total.rows) for iteration, total in sums.items() if total.rows]
