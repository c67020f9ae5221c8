"""Where a run starts from: the weights that models name, or the checkpoints of a run that did not finish."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.formats.filenames import CHECKPOINT_FORMAT, PREDICTIONS_FOLDER, checkpoint_file
from orchestrator.formats.flow import Experiment
from orchestrator.formats.tensors import unpack
from orchestrator.results.record import RunResult, runs_in
from orchestrator.wording import some


@dataclass
class Start:
    weights: dict[str, Path] = field(default_factory=dict)  # by the name of a lone worker or a group
    checkpoints: dict[str, Path] = field(default_factory=dict)  # within the first phase that is not complete
    record: dict[str, Any] | None = None  # of the phases that are
    inherited: dict[str, Path] = field(default_factory=dict)  # files of the earlier run, by their names in a run

    def describe(self, experiment: Experiment) -> str:
        left = experiment.phases[len(self.record["phases"]) if self.record else 0 :]
        saved = some(f"{team} at iteration {int(path.stem)}" for team, path in self.checkpoints.items())
        return f"in phase {left[0].name}, from {saved or 'its start'}" if left else "after its last phase"


def find_run(runs: Path, cluster: str, chosen: Path | None) -> RunResult:
    if chosen:
        return RunResult.load(chosen if chosen.is_dir() else runs / chosen)
    for result in map(RunResult.load, reversed(runs_in(runs))):
        if result.record.get("cluster") == cluster:
            return result
    raise UsageError(f"there is no run of {cluster} in {runs} to resume. Start one with `deploy run`.")


def resumed(earlier: RunResult, experiment: Experiment, recipe: str, start: Start) -> Start:
    record, folder = earlier.record, earlier.folder
    if earlier.ok:
        raise UsageError(f"the run {folder.name} is complete. To train on from it, name it in a model's `weights`.")
    if record.get("recipe") != recipe:
        raise UsageError(
            f"the models, groups, data or phases have changed since the run {folder.name}. Restore them (it has a copy "
            "of the spec), or start afresh from its weights by naming it in a model's `weights`."
        )
    done = [phase for phase in record["phases"] if phase["complete"]]
    start.record = {"phases": done, "routers": record["routers"], "links": record.get("links", [])}
    for name in (f"{PREDICTIONS_FOLDER}/{phase['name']}.csv" for phase in done):
        start.inherited |= {name: folder / name} if (folder / name).is_file() else {}
    for index, phase in enumerate(experiment.phases[: len(done) + 1]):
        for team in sorted((folder / checkpoint_file(phase.name, "*")).parents[1].glob("*/")):
            if index < len(done):
                path = start.weights[team.name] = folder / checkpoint_file(phase.name, team.name)
            elif numbered := sorted(
                (x for x in team.glob("*.safetensors") if x.stem.isdecimal()), key=lambda x: int(x.stem)
            ):
                path = start.checkpoints[team.name] = numbered[-1]
            else:
                continue
            _require_whole(path)
            start.inherited[path.relative_to(folder).as_posix()] = path
    return start


def _require_whole(path: Path) -> None:
    try:
        version = unpack(path.read_bytes())[1].get("format", CHECKPOINT_FORMAT)
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Delete it to resume from the one before.") from None
    if version > CHECKPOINT_FORMAT:
        raise UsageError(f"{path} was written by a newer deploy. Upgrade deploy.")
