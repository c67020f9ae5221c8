"""Check every trial of a sweep before the first one trains, and note what each is made from."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.api.about import deploy_version
from orchestrator.api.checks import naming_settings
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked
from orchestrator.compiler.output.files import runtime_files
from orchestrator.compiler.release.builder import DEVICE_PACKAGES
from orchestrator.compiler.release.release import digest_of
from orchestrator.errors import SpecError, SpecProblem, UsageError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.results.recipe import Recipe
from orchestrator.results.study.naming import name_of, short_keys
from orchestrator.results.study.sweep_file import Trial
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.own_files import check_own_files
from orchestrator.runs.preparation import Preparation
from orchestrator.spec.grid import SEED_KEY, Combination, Grid
from orchestrator.spec.overrides import recorded_value
from orchestrator.spec.plain_values import identity, with_numbers
from orchestrator.spec.schema.cluster import Spec
from orchestrator.spec.settings import Setting
from orchestrator.storage import short_hash
from orchestrator.wording import some

Select = Callable[[Combination], Selection]
Check = Callable[[Selection], Checked]
_SECTIONS_OF_RUNS = ("experiment", "models", "groups", "clients", "sources")  # all the others are for `up`
_ONE_SWEEP_EACH = "Make one sweep for each value, after `deploy up` with the same --set."


@dataclass(frozen=True)
class PlannedTrial:
    given: Combination  # with the seed, and with the values that `trial` hides
    name: str
    trial: Trial


def refuse_keys_of_up(grid: Grid) -> None:
    """`run` would not notice all of these, such as a simulated device's limits."""
    for key in grid.varied:
        section = key.partition(".")[0]
        if section in Spec.model_fields and section not in _SECTIONS_OF_RUNS:
            raise UsageError(f"--set {key}: that needs `deploy up`, and a sweep restarts nothing. {_ONE_SWEEP_EACH}")


class TrialChecks:
    def __init__(self, grid: Grid, select: Select, check: Check, events: Events) -> None:
        self._grid = grid
        self._select = select
        self._check = check
        self._events = events
        self._keys = short_keys(grid.varied)
        self._specs: dict[str, Combination] = {}

    def compile_all(self) -> list[list[PlannedTrial]]:
        """For each combination, a trial for each seed. It needs no device."""
        planned = []
        problems: dict[SpecProblem, SpecProblem] = {}
        for combination in self._grid.combinations:
            name = self._name(combination)
            trials = []
            try:
                for seed in self._seeds(combination):
                    given = (*combination, Setting(SEED_KEY, str(seed)))
                    name = self._name(combination, seed)
                    chosen = self._select(given)
                    trials.append(PlannedTrial(given, name, _trial(combination, chosen, self._check(chosen))))
            except SpecError as error:
                for each in error.problems:
                    problems.setdefault(each, replace(each, cause=f"{each.cause} (in the trial {name})"))
                if len(problems) > SpecError.SHOWN:
                    break
            planned.append(trials)
        if problems:
            raise SpecError(problems.values())
        return planned

    def against_cluster(self, planned: list[list[PlannedTrial]], fleet: Fleet) -> list[list[PlannedTrial]]:
        """Also brings the files that stay on devices into each trial's recipe."""
        ApiServer(fleet)  # for its complaint if nothing is up
        refused: list[tuple[Combination, DeviceErrors]] = []
        fitting = []
        for combination, trials in zip(self._grid.combinations, planned, strict=True):
            chosen = self._select(trials[0].given)
            fleet.serve(chosen.cluster)
            topology = chosen.place(fleet, self._events)
            preparation = Preparation(self._check(chosen), topology, fleet, chosen.keys(), self._events)
            try:
                with naming_settings(chosen):
                    preparation.check()
            except DeviceErrors as error:
                if error.code != "out_of_date":
                    raise
                refused.append((combination, error))
                continue
            if any(entity.file for entity in chosen.cluster.entities.values()):
                device_data = DeviceData(preparation.releases, fleet)
                trials = [self._with_own_files(combination, each, device_data) for each in trials]
            fitting.append(trials)
        if refused:
            raise self._needs_up(*refused[0], [trials[0].given for trials in fitting])
        return fitting

    def _seeds(self, combination: Combination) -> list[int]:
        chosen = self._select(combination)
        if chosen.runs_a_job:
            raise UsageError("a playbook's job has no seed and no scores to sweep. Run it with `deploy run`.")
        spec = identity(with_numbers(chosen.cluster.document.root))
        other = self._specs.setdefault(short_hash(spec), combination)
        if other is not combination:
            raise UsageError(
                f"{self._name(other)} and {self._name(combination)} give the same spec, since a later --set replaces "
                "an earlier one. Put the whole mapping first, and the keys within it after it."
            )
        experiment = chosen.cluster.experiment
        return list(self._grid.seeds(experiment.seed if experiment else 0))

    def _with_own_files(self, combination: Combination, planned: PlannedTrial, device_data: DeviceData) -> PlannedTrial:
        chosen = self._select(planned.given)
        checked, left_out = check_own_files(self._check(chosen), device_data, (), Events())
        if left_out:
            raise UsageError(f"the own files of {some(left_out)} cannot be read now. Bring their devices back first.")
        return replace(planned, trial=_trial(combination, chosen, checked))

    def _needs_up(self, combination: Combination, error: DeviceErrors, fitting: list[Combination]) -> Exception:
        if not fitting:
            also = ". A sweep restarts nothing, so it cannot vary a key that needs that" if self._keys else ""
            return DeviceErrors(error.summary + also, error.failures, error.code)
        # The nearest combination that the cluster can run shows which keys are at fault.
        keys = min(([each.key for each in combination if each not in other] for other in fitting), key=len)
        return UsageError(
            f"--set {', '.join(keys)}: {self._name(combination)} needs `deploy up` ({error.failures[0][1]}), and a "
            f"sweep restarts nothing. {_ONE_SWEEP_EACH}"
        )

    def _name(self, combination: Combination, seed: int | None = None) -> str:
        names = [name_of(_recorded(combination), self._keys), "" if seed is None else f"seed {seed}"]
        return ", ".join(filter(None, names)) or "with these settings"


def _trial(combination: Combination, chosen: Selection, checked: Checked) -> Trial:
    assert checked.experiment
    cluster = chosen.cluster
    settings = _recorded(combination)
    recipe = Recipe.of(checked).digest
    # With a salt that stays on this machine, the hash cannot be used to try guesses at a value of `env`.
    salt = chosen.local_state.salt() if cluster.code.env else None
    spec = identity(with_numbers(cluster.document.root))
    made_from = [salt, spec, recipe, identity(settings), chosen.target.name, cluster.left_out, _own_version()]
    return Trial(settings, checked.experiment.seed, recipe, short_hash(made_from))


@functools.cache
def _own_version() -> str:
    """In a checkout, the code that trains can change while the version's number stays."""
    return f"{deploy_version()} {digest_of(runtime_files(*DEVICE_PACKAGES))}"


def _recorded(combination: Combination) -> dict[str, object]:
    return {each.key: recorded_value(each) for each in combination}
