"""Data files that stay on their sources' devices, and are converted and cut there."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.agent import commands, data_cache
from orchestrator.agent.commands import PYTHON
from orchestrator.datasets.columns import Headers
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.private.problems import Mistake
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.plan.plan import Plan
from orchestrator.protocol.measurement import Measurement

if TYPE_CHECKING:
    from orchestrator.datasets.cutting import Cut

T = TypeVar("T")


class DeviceData:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet, self._entities = plan, fleet, plan.topology.entities

    def headers(self, readings: dict[str, Reading]) -> dict[str, Headers | DataError | None]:
        return self._for_each(readings, lambda source: self._read(Headers, source, readings[source], "headers"))

    def open(self, readings: dict[str, Reading], limits: list[int]) -> dict[str, Dataset | DataError]:
        def summary(source: str) -> Dataset | DataError:
            return self._read(Dataset, source, readings[source], "summary", limits=limits)

        return self._for_each(readings, summary)

    def stand_ins(self, datasets: dict[str, Dataset], classes: tuple[str, ...]) -> dict[str, list[str]]:
        def needed(source: str) -> list[str]:
            return list(self._follow_up(source, "stand_ins", name=datasets[source].name, classes=classes))

        return self._for_each(datasets, needed)

    def cut(
        self, source: str, dataset: Dataset, seed: int, pieces: dict[str, "Cut"], trained: list["Cut"]
    ) -> Measurement | None:
        """Returns the statistics of the `trained` rows, unless those are too few."""
        cuts = {"pieces": {name: to_json(cut) for name, cut in pieces.items()}, "trained": to_json(tuple(trained))}
        statistics: Measurement | None = self._follow_up(source, "cut", summary=to_json(dataset), seed=seed, **cuts)
        if pieces:
            self._fleet.connections[self._entities[source].device].call(data_cache.hash_data, names=list(pieces))
        return statistics

    def _for_each(self, sources: Iterable[str], work: Callable[[str], T]) -> dict[str, T]:
        by_device: dict[str, list[str]] = {}
        for source in sources:
            by_device.setdefault(self._entities[source].device, []).append(source)

        def work_on(device: str) -> dict[str, T]:
            return {source: work(source) for source in by_device[device]}

        answers = on_each(by_device, work_on, "not every source could read its own data")
        return {source: answer for some in answers.values() for source, answer in some.items()}

    def _read(self, kind: type[T], source: str, reading: Reading, topic: str, **details: Any) -> T | DataError:
        try:
            return from_json(kind, self._ask(source, reading, topic, details))
        except DataError as error:
            return error

    def _follow_up(self, source: str, topic: str, **details: Any) -> Any:
        """About a file that has been converted."""
        try:
            return self._ask(source, Reading(), topic, details)
        except DataError as error:
            raise DeployError(f"{self._entities[source].file}: {error.cause}\n  fix: {error.fix}", "data") from None

    def _ask(self, source: str, reading: Reading, topic: str, details: dict[str, Any]) -> Any:
        entity = self._entities[source]
        job = self._plan.devices[entity.device].release.units[source].job
        job = replace(job, command=[PYTHON, "-S", "-m", "orchestrator.datasets"])
        question = {
            "source": source,
            "file": entity.file,
            "reading": to_json(reading),
            "topic": topic,
            "details": details,
        }
        reply = self._fleet.connections[entity.device].call(commands.ask, job=job.for_agent(), question=question)
        if "mistake" in reply:
            raise from_json(Mistake, reply["mistake"]).as_error(reading.labels_file, reply["log"])
        return reply["answer"]
