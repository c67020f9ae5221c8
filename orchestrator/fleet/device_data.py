"""Data files that stay on their sources' devices, and are converted and cut there."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from orchestrator.agent.commands import PYTHON
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.plan import Plan
from orchestrator.formats.records import from_json, to_json
from orchestrator.formats.topology import Entity

if TYPE_CHECKING:
    from orchestrator.datasets.cutting import Cut


class DeviceData:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self._plan, self._fleet = plan, fleet

    def open(self, sources: list[Entity], reading: Reading) -> dict[str, Dataset | DataError]:
        def describe(device: str) -> dict[str, Any]:
            own = (source for source in sources if source.device == device)
            return {source.name: self._ask(source.name, path=source.file, reading=to_json(reading)) for source in own}

        answers = on_each({source.device for source in sources}, describe, "not every source could read its own data")
        return {
            name: DataError(*answer["problem"]) if "problem" in answer else from_json(Dataset, answer["dataset"])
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
