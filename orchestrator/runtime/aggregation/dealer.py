"""Which member runs which participant. It never decides a result. No I/O here."""

from collections.abc import Iterable, Sequence

from orchestrator.protocol.population import Population, home_of


class Dealer:
    """A participant with state of its own goes to the member that has it. The others go where there is least work."""

    def __init__(self, population: Population, members: Sequence[str], keepers: dict[int, int]) -> None:
        self._population, self._members = population, members
        self.keepers = dict(keepers)  # for each participant with state, the index of the member that has it
        self._present = list(members)
        self._available: Sequence[int] = range(population.count)

    def note_state(self, member: str, numbers: Iterable[int]) -> None:
        if not self._population.has_homes:
            self.keepers.update(dict.fromkeys(numbers, self._members.index(member)))

    def available(self, present: list[str]) -> Sequence[int]:
        """Those that these members can run. They are worked out again only when a member has come or gone."""
        if present != self._present:
            everyone, able = range(self._population.count), {None, *present}
            is_whole = len(present) == len(self._members)
            self._available = everyone if is_whole else [number for number in everyone if self._keeper(number) in able]
            self._present = present
        return self._available

    def deal(self, numbers: Iterable[int], present: list[str]) -> dict[str, list[int]]:
        """Each member's participants, in rising order. One whose state is on another member is left out."""
        batches = self._population.batches_in_round
        cohorts: dict[str, list[int]] = {name: [] for name in present}
        free = []
        for number in numbers:
            keeper = self._keeper(number)
            if keeper is None:
                free.append(number)
            elif keeper in cohorts:
                cohorts[keeper].append(number)
        loads = {name: sum(map(batches, cohort)) for name, cohort in cohorts.items()}
        for number in sorted(free, key=batches, reverse=True) if present else ():
            # Ties go to its home, which spreads own state evenly and finds its rows in the cache.
            home, idlest = home_of(number, self._members), min(loads, key=loads.__getitem__)
            chosen = home if loads.get(home) == loads[idlest] else idlest
            cohorts[chosen].append(number)
            loads[chosen] += batches(number)
        return {name: sorted(cohort) for name, cohort in cohorts.items() if cohort}

    def _keeper(self, number: int) -> str | None:
        if self._population.has_homes:
            return home_of(number, self._members)
        return self._members[self.keepers[number]] if number in self.keepers else None
