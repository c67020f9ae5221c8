"""The rounds that a run's private groups have paid for.

A round is counted on the API server's disk before its weights leave the group's server. So whoever dies, and whenever,
the count is never too low.
"""

from orchestrator.domain.codec import to_json
from orchestrator.protocol.privacy import CHARGES_NOTE, HOLDINGS_NOTE
from orchestrator.protocol.run_request import RunRequest
from orchestrator.protocol.tensor_files import pack, unpack
from orchestrator.runtime.server.reporter import Reporter

PAYMENTS = 100  # in a phase. Each is for that share of its rounds, in advance, since it waits for a disk


class Ledger:
    def __init__(self, reporter: Reporter, request: RunRequest) -> None:
        self._reporter, self._run = reporter, request.run
        self._accounts, self._holdings = dict(request.privacy), request.holdings
        self._on_disk: dict[tuple[str, str], int] = {}  # by group and phase

    def pay(self, group: str, phase: str, more_rounds: int = 1) -> None:
        account = self._accounts[group]
        rounds = account.paid.get(phase, 0) + more_rounds
        if rounds > self._on_disk.get((group, phase), 0):
            self._write(group, phase, rounds + account.planned[phase] // PAYMENTS)
        self._accounts[group] = account.after(phase, rounds)

    def pay_for_unmade(self, group: str, phase: str, rounds_made: int) -> None:
        """Where the weights decide when a phase ends, the guarantee is that of the most rounds that it could make."""
        self.pay(group, phase, self._accounts[group].planned[phase] - rounds_made)

    def settle(self, phase: str) -> None:
        """Once the phase can make no more rounds, what was paid in advance is taken back."""
        for group, account in self._accounts.items():
            if phase in account.paid:
                self._write(group, phase, account.paid[phase])

    def stamped(self, team: str, file: bytes) -> bytes:
        """The file with the charges that went into it. Training without privacy voids those that it came with."""
        tensors, notes = unpack(file)
        if team in self._accounts:
            charges, holdings = self._accounts[team].charges(self._run, team), self._holdings.get(team, [])
            return pack(tensors, notes | {CHARGES_NOTE: to_json(charges), HOLDINGS_NOTE: to_json(holdings)})
        if CHARGES_NOTE in notes:
            return pack(tensors, {key: x for key, x in notes.items() if key not in (CHARGES_NOTE, HOLDINGS_NOTE)})
        return file

    def _write(self, group: str, phase: str, rounds: int) -> None:
        self._reporter.pay(group, phase, rounds)
        self._on_disk[group, phase] = rounds
