"""Open each private group's account for a new run, with what earlier runs have spent of the same privacy."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.compiler.build import Checked
from orchestrator.compiler.privacy.start import charges_in
from orchestrator.domain.experiment import Phase
from orchestrator.domain.topology import Group
from orchestrator.protocol.privacy import Account, Charge, Forecast, merged
from orchestrator.protocol.record import RunRecord
from orchestrator.results.privacy.epsilon import epsilon_of
from orchestrator.results.privacy.spending import spent_by
from orchestrator.results.record import RECORD_FILE, RunResult, runs_in

_RUN_DEPTH = 4  # A checkpoint lies this far below its run's folder.


def open_accounts(checked: Checked, run: str, resumes: RunResult | None, runs: Path) -> dict[str, Account]:
    """By group. `runs` is the folder in which other runs may have resumed the same one."""
    accounts = {}
    done = resumes.typed.complete_phases() if resumes else []
    phases = [phase for phase in checked.experiment.phases if phase.name not in done] if checked.experiment else []
    for name, group in checked.cluster.private_groups().items():
        assert group.privacy
        first_run, earlier = run, list(_spent_on(checked.initial_weights.get(name)))
        if resumes and name in resumes.typed.privacy:
            first_run = resumes.typed.privacy[name].first_run
            for attempt in _attempts(resumes, name, runs):
                earlier += spent_by(attempt, name)
        planned = {phase.name: rounds for phase in phases if (rounds := _most_rounds(checked, phase, group))}
        if planned or earlier:
            accounts[name] = Account(
                clip=group.privacy.clip,
                noise=group.privacy.noise,
                fraction=group.fraction,
                delta=group.privacy.delta,
                first_run=first_run,
                earlier=merged(earlier),
                planned=planned,
            )
    return accounts


def forecast(checked: Checked, runs: Path) -> dict[str, Forecast]:
    """By group, for a run that starts afresh."""
    forecasts = {}
    for group, account in open_accounts(checked, "", None, runs).items():
        for phase, rounds in account.planned.items():
            account = account.after(phase, rounds)
        charges = account.charges("", group)
        best, rdp = epsilon_of(charges, account.delta)
        forecasts[group] = Forecast(best, rdp, account.delta, _rounds_in(charges), _rounds_in(account.earlier))
    return forecasts


def _rounds_in(charges: Iterable[Charge]) -> int:
    return sum(charge.rounds for charge in charges)


def _most_rounds(checked: Checked, phase: Phase, group: Group) -> int:
    members = {name for name, worker in checked.cluster.workers().items() if worker.group == group}
    rounds = phase.rounds_of(members, group.local_epochs) if phase.trains else 0
    end = phase.controls.end
    return min(rounds, end.max_rounds) if end and end.max_rounds else rounds


def _spent_on(weights: Path | None) -> Iterator[Charge]:
    """A run that failed went on beyond the weights that it left, and only its record says how far."""
    charges = charges_in(weights) if weights else []
    if not weights or not charges:
        return
    yield from charges
    for folder in weights.parents[:_RUN_DEPTH]:
        if (folder / RECORD_FILE).is_file():
            record = RunResult.load(folder).typed
            for group in record.privacy:
                spent = spent_by(record, group)
                if {each.key for each in spent} >= {each.key for each in charges}:
                    yield from spent
            return


def _attempts(resumes: RunResult, group: str, runs: Path) -> Iterator[RunRecord]:
    """The run that is resumed, and all that have gone on from the same first run, even from the same checkpoint."""
    first_run = resumes.typed.privacy[group].first_run
    yield resumes.typed
    for folder in dict.fromkeys([*runs_in(runs), *runs_in(resumes.folder.parent)]):
        record = RunResult.load(folder).typed
        if group in record.privacy and record.privacy[group].first_run == first_run:
            yield record
