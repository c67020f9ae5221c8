"""What a run's record says that its private groups have spent."""

from dataclasses import replace

from orchestrator.errors import UsageError
from orchestrator.protocol.privacy import Account, Charge
from orchestrator.protocol.record import GroupTotals, PhaseRecord, RunRecord
from orchestrator.results.privacy.epsilon import epsilon_of
from orchestrator.wording import count, privacy_text

_WITHHELD = "Its training losses and scores are left out, and its batches and bytes are the expected ones."


def spent_by(record: RunRecord, group: str) -> list[Charge]:
    """With what earlier runs had spent."""
    return _closed_account(record, group).charges(record.run, group)


def with_epsilons(record: RunRecord) -> RunRecord:
    """A run can be collected where dp-accounting is missing. It then keeps its rounds, and says why it has no more."""
    try:
        for group in record.privacy:
            record = _with_epsilon(record, group)
    except UsageError as error:
        return replace(record, notices=[*record.notices, f"this record has no epsilon: {error}"])
    return record


def privacy_sentences(record: RunRecord) -> list[str]:
    return [f"Privacy of {group}: {_spending_text(record, group)}. {_WITHHELD}" for group in record.privacy]


def _spending_text(record: RunRecord, group: str) -> str:
    account, totals = record.privacy[group], record.groups.get(group, GroupTotals())
    rounds = sum(charge.rounds for charge in spent_by(record, group))
    if totals.epsilon is None:
        return f"{count(rounds, 'round')} paid for"
    return privacy_text(totals.epsilon, account.delta, rounds, sum(charge.rounds for charge in account.earlier))


def _closed_account(record: RunRecord, group: str) -> Account:
    """A run that was not collected may have gone on unseen, so it is charged all that it could still do."""
    account = record.privacy[group]
    if not (record.collected or record.ok):
        for phase, rounds in account.planned.items():
            if phase not in record.complete_phases():
                account = account.after(phase, account.paid.get(phase, 0) + rounds)
    return account


def _with_epsilon(record: RunRecord, group: str) -> RunRecord:
    account = _closed_account(record, group)

    def epsilon_after(phases: list[str]) -> float:
        so_far = replace(account, paid={phase: account.paid.get(phase, 0) for phase in phases})
        return epsilon_of(so_far.charges(record.run, group), account.delta).best

    def with_epsilon(phase: PhaseRecord) -> PhaseRecord:
        """A phase that an earlier run completed keeps the figure that it got there."""
        if phase.name not in account.planned or group not in phase.groups:
            return phase
        epsilon = epsilon_after(trained[: trained.index(phase.name) + 1])
        own = replace(phase.groups[group], epsilon=epsilon, delta=account.delta)
        return replace(phase, groups=phase.groups | {group: own})

    trained = list(account.planned)
    total = epsilon_of(account.charges(record.run, group), account.delta)
    totals = record.groups.get(group, GroupTotals())
    totals = replace(totals, epsilon=total.best, epsilon_rdp=total.rdp, delta=account.delta)
    return replace(record, phases=list(map(with_epsilon, record.phases)), groups=record.groups | {group: totals})
