"""Data files that stay on their sources' devices, and are converted and cut there."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from orchestrator.agent import commands, data_cache
from orchestrator.agent.commands import PYTHON
from orchestrator.compiler.release.release import Release
from orchestrator.datasets.columns import Headers
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.private.problems import Mistake
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.protocol.measurement import Measurement
from orchestrator.runs.earlier_answers import EarlierAnswers, NeverAsked

if TYPE_CHECKING:
    from orchestrator.datasets.cutting import Cut  # NumPy is slow to import

T = TypeVar("T")


class DeviceData:
    """For a device that was not reached, what it said in an earlier run stands in."""

    def __init__(self, releases: Mapping[str, Release], fleet: Fleet) -> None:
        self._releases = releases
        self._fleet = fleet
        self._entities = fleet.target.cluster.entities
        self.answers = EarlierAnswers(fleet.target.name, fleet.target.cluster)

    def reaches(self, source: str) -> bool:
        return self._entities[source].device in self._fleet.connections

    def headers(self, readings: dict[str, Reading]) -> dict[str, Headers | DataError | None]:
        return self._for_each(readings, lambda source: self._read(Headers, source, readings[source], "headers", {}))

    def open(self, readings: dict[str, Reading], limits: list[int]) -> dict[str, Dataset | DataError]:
        def summary(source: str) -> Dataset | DataError:
            return self._read(Dataset, source, readings[source], "summary", {"limits": limits})

        return self._for_each(readings, summary)

    def stand_ins(self, datasets: dict[str, Dataset], classes: tuple[str, ...]) -> dict[str, list[str]]:
        def needed(source: str) -> list[str]:
            details = {"name": datasets[source].name, "classes": classes}
            try:
                return from_json(list[str], self._ask_or_recall(source, Reading(), "stand_ins", details))
            except DataError as error:
                raise self._failure(source, error) from None

        return self._for_each(datasets, needed)

    def cut(
        self, source: str, dataset: Dataset, seed: int, pieces: dict[str, "Cut"], trained: list["Cut"]
    ) -> Measurement | None:
        """Returns the statistics of the `trained` rows, unless those are too few."""
        rows = _trained_rows(dataset, seed, trained)
        try:
            answer = self._ask(source, Reading(), "cut", rows | {"pieces": to_json(pieces)})
        except DataError as error:
            raise self._failure(source, error) from None
        self.answers.note(source, rows, answer)
        if pieces:
            self._fleet.connections[self._entities[source].device].call(data_cache.hash_data, names=list(pieces))
        return _measurement(answer)

    def recall_measurement(self, source: str, dataset: Dataset, seed: int, trained: list["Cut"]) -> Measurement | None:
        try:
            return _measurement(self.answers.recall(source, _trained_rows(dataset, seed, trained)))
        except NeverAsked:
            return None

    def _for_each(self, sources: Iterable[str], work: Callable[[str], T]) -> dict[str, T]:
        by_device: dict[str, list[str]] = {}
        for source in sources:
            by_device.setdefault(self._entities[source].device, []).append(source)

        def work_on(device: str) -> dict[str, T]:
            return {source: work(source) for source in by_device[device]}

        answers = on_each(by_device, work_on, "not every source could read its own data")
        return {source: answer for of_device in answers.values() for source, answer in of_device.items()}

    def _read(
        self, kind: type[T], source: str, reading: Reading, topic: str, details: Mapping[str, object]
    ) -> T | DataError:
        try:
            return from_json(kind, self._ask_or_recall(source, reading, topic, details))
        except DataError as error:
            return error

    def _failure(self, source: str, error: DataError) -> DeployError:
        """For a mistake that shows only after the file has been converted, and so has no line in it."""
        return DeployError(f"{self._entities[source].file}: {error.cause}\n  fix: {error.fix}", "data")

    def _ask_or_recall(self, source: str, reading: Reading, topic: str, details: Mapping[str, object]) -> object:
        question = [to_json(reading), topic, details]
        if not self.reaches(source):
            return self.answers.recall(source, question)
        answer = self._ask(source, reading, topic, details)
        self.answers.note(source, question, answer)
        return answer

    def _ask(self, source: str, reading: Reading, topic: str, details: Mapping[str, object]) -> object:
        entity = self._entities[source]
        job = self._releases[entity.device].units[source].job
        job = replace(job, command=[PYTHON, "-S", "-m", "orchestrator.datasets"], secrets={})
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


def _trained_rows(dataset: Dataset, seed: int, trained: list["Cut"]) -> dict[str, object]:
    return {"summary": to_json(dataset), "seed": seed, "trained": to_json(trained)}


def _measurement(answer: object) -> Measurement | None:
    return None if answer is None else from_json(Measurement, answer)
