"""Where a run starts from: the weights that models name, or the checkpoints of a run that did not finish."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.compiler.build import Checked
from orchestrator.domain.codec import from_json
from orchestrator.domain.experiment import Experiment, Phase
from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import (
    PREDICTIONS_FOLDER,
    checkpoint_file,
    draws_file,
    history_file,
    iteration_of,
    own_scores_file,
)
from orchestrator.protocol.partitions import partition_file
from orchestrator.protocol.run_request import Earlier
from orchestrator.results.checkpoints import best_to_resume, checkpoints_of, read_notes
from orchestrator.results.recipe import changes_since
from orchestrator.results.record import RunResult, runs_in
from orchestrator.spec.settings import Setting, read_settings
from orchestrator.wording import some


@dataclass
class Start:
    weights: dict[str, Path] = field(default_factory=dict)  # by the name of a lone worker or a group
    checkpoints: dict[str, Path] = field(default_factory=dict)  # within the first phase that is not complete
    histories: dict[str, bytes] = field(default_factory=dict)  # of the teams that have a checkpoint
    earlier: Earlier | None = None  # the phases that are complete
    inherited: dict[str, Path] = field(default_factory=dict)  # files of the earlier run, by their names in a run
    reason: str = ""  # why it takes nothing from the earlier run

    def inherit(self, path: Path, folder: Path) -> Path:
        self.inherited[path.relative_to(folder).as_posix()] = path
        return path

    def describe(self, experiment: Experiment) -> str:
        if self.reason:
            return f"from its start, {self.reason}"
        left = experiment.phases[len(self.earlier.phases) if self.earlier else 0 :]
        saved = some(f"{team} at iteration {iteration_of(path.name)}" for team, path in self.checkpoints.items())
        return f"in phase {left[0].name}, from {saved or 'its start'}" if left else "after its last phase"


def find_run(runs: Path, cluster: str, chosen: Path | None) -> RunResult:
    if chosen:
        return RunResult.load(chosen if chosen.is_dir() else runs / chosen)
    for result in map(RunResult.load, reversed(runs_in(runs))):
        if result.typed.cluster == cluster:
            return result
    raise UsageError(f"there is no run of {cluster} in {runs} to resume. Start one with `deploy run`.")


def settings_of(run: RunResult) -> tuple[Setting, ...]:
    return read_settings(run.typed.settings)


def resumed(earlier: RunResult, checked: Checked) -> Start:
    record = earlier.typed
    folder = earlier.folder
    experiment = checked.experiment
    assert experiment
    if earlier.ok:
        raise UsageError(f"the run {folder.name} is complete. To train on from it, name it in a model's `weights`.")
    if not record.recipe:
        raise UsageError(f"the run {folder.name} left nothing to resume. Start a new one with `deploy run`.")
    if changed := changes_since(earlier, checked):
        raise UsageError(
            f"{some(changed)} {'has' if len(changed) == 1 else 'have'} changed since the run {folder.name}. Restore "
            "that (the run has a copy of the spec and the code), or start afresh from its weights by naming it in a "
            "model's `weights`."
        )
    start = Start(dict(checked.initial_weights))
    if not record.ingredients and any(map(_holds_out_other_rows, experiment.phases)):
        start.reason = "since it trained on rows that are now held out"
        return start
    done = record.complete_phases()
    start.earlier = Earlier([phase for phase in record.phases if phase.complete], record.routers, record.links)
    for phase in done:
        if (predictions := folder / PREDICTIONS_FOLDER / f"{phase}.csv").is_file():
            start.inherit(predictions, folder)
        for path in folder.glob(partition_file(phase, "*", ".*")):  # The new run may have other members.
            start.inherit(path, folder)
        for path in folder.glob(own_scores_file(phase, "*")):
            start.inherit(path, folder)
        for path in folder.glob(draws_file(phase, "*")):
            start.inherit(path, folder)
        for path in sorted(folder.glob(checkpoint_file(phase, "*"))):
            read_notes(path)  # for its complaints about damage
            start.weights[path.parent.name] = start.inherit(path, folder)
    if len(done) < len(experiment.phases):
        _take_checkpoints(start, folder, experiment.phases[len(done)].name)
    for team, path in start.checkpoints.items():
        _require_keepers(checked, team, path)
    return start


def _require_keepers(checked: Checked, team: str, checkpoint: Path) -> None:
    """Other members can take over a group's `participants` only if the checkpoint itself has their state."""
    workers = (worker for entity in checked.cluster.entities.values() for worker in entity.workers)
    members = [each for each in workers if each.group and each.group.participants and each.group.name == team]
    if not members:
        return
    names = [each.name for each in sorted(members, key=lambda each: each.rank) if not each.is_server]
    notes = read_notes(checkpoint)
    former = list(from_json(dict[str, object], notes["lanes"]))
    parts = from_json(dict[str, dict[str, object]], notes["parts"])
    if former != names and any(parts.get(name, {}).get("optimizer_file") for name in former):
        raise UsageError(
            f"the participants of {team} have their own state on the devices of {some(former)}. Resume with those "
            "members. A phase that has a `checkpoint` can be resumed with others."
        )


def _take_checkpoints(start: Start, folder: Path, phase: str) -> None:
    for team, paths in checkpoints_of(folder, phase).items():
        latest = best_to_resume(paths)
        if not latest:
            continue
        start.checkpoints[team] = start.inherit(latest, folder)
        history = folder / history_file(phase, team)
        if history.is_file():
            # The new run's file goes on from this one, so that the new run can be resumed in its turn.
            start.histories[team] = _whole_lines(start.inherit(history, folder))


def _whole_lines(path: Path) -> bytes:
    """A power cut may have left half a line. It is cut off, or the next line would go on from it."""
    content = path.read_bytes()
    end = content.rfind(b"\n") + 1
    if end < len(content):
        os.truncate(path, end)
    return content[:end]


def _holds_out_other_rows(phase: Phase) -> bool:
    """Than release 0.1.0 did."""
    is_series = phase.data.overlap is not None and phase.data.holdout
    return bool(is_series) or any(stream.set_aside for stream in phase.streams)
