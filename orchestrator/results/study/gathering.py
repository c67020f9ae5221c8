"""Make one study of any runs and sweeps."""

from collections.abc import Sequence
from typing import Unpack

from orchestrator.errors import UsageError
from orchestrator.results.study.choices import Choices
from orchestrator.results.study.finding import Found, Run, find
from orchestrator.results.study.grouping import group_runs
from orchestrator.results.study.study import Study
from orchestrator.results.study.sweep_file import SweepFile, result_of, rows_of


def compare_runs(runs: Sequence[Run] | Run, **choices: Unpack[Choices]) -> Study:
    """The table and the curves that `deploy report` makes of these runs or sweeps."""
    return gather(find(runs), choices)


def gather(found: Found, choices: Choices) -> Study:
    """A sweep alone keeps its own rows, with the trials that have no run."""
    sweeps = []
    for folder in found.sweeps:
        sweep = SweepFile.load(folder)
        sweeps.append((sweep, folder / sweep.runs_folder))
    if found.only_sweep:
        return Study(rows_of(*sweeps[0]), choices)
    of_sweeps = (result_of(trial, sweep, runs) for sweep, runs in sweeps for trial in sweep.trials)
    if not (results := [*found.results, *filter(None, of_sweeps)]):
        raise UsageError("these sweeps have no run yet. Go on with `deploy sweep`.")
    return Study(group_runs(results), choices)
