"""Data files that stay on their sources' devices, and are converted and cut there."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from orchestrator.agent.commands import PYTHON
from orchestrator.datasets.columns import Headers
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.plan import Plan
from orchestrator.formats.records import from_json, to_json

if TYPE_CHECKING:
    from orchestrator.datasets.cutting import Cut


class DeviceData:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet = plan, fleet

    def headers(self, readings: dict[str, Reading]) -> dict[str, Headers | DataError | None]:
        return self._describe(Headers, readings)

    def open(self, readings: dict[str, Reading]) -> dict[str, Dataset | DataError]:
        return self._describe(Dataset, readings)

    def _describe(self, kind: type, readings: dict[str, Reading]) -> dict[str, Any]:
        sources = [self._plan.topology.entities[name] for name in readings]

        def describe(device: str) -> dict[str, Any]:
            return {
                x.name: self._ask(x.name, path=x.file, reading=to_json(readings[x.name]), only_headers=kind is Headers)
                for x in sources
                if x.device == device
            }

        answers = on_each({source.device for source in sources}, describe, "not every source could read its own data")
        return {
            name: DataError(*answer["problem"]) if "problem" in answer else from_json(kind, answer["found"])
            for some in answers.values()
            for name, answer in some.items()
        }

    def cut(
        self, source: str, dataset: Dataset, seed: int, pieces: dict[str, "Cut"], trained: list["Cut"] | None
    ) -> dict[str, Any] | None:
        """Returns the sums over the `trained` rows."""
        cuts = {"pieces": {name: to_json(cut) for name, cut in pieces.items()}}
        measured = [[to_json(cut) for cut in trained]] if trained else []
        return next(iter(self._ask(source, dataset=to_json(dataset), seed=seed, measured=measured, **cuts)), None)

    def _ask(self, source: str, **question: Any) -> Any:
        device = self._plan.topology.entities[source].device
        job = replace(
            self._plan.devices[device].release.units[source].job, command=[PYTHON, "-S", "-m", "orchestrator.datasets"]
        )
        return self._fleet.connections[device].request("commands.ask", job=asdict(job), question=question)
