"""The Python API. Each method is one verb of the command line, and imports what only it needs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from orchestrator.api.open_ports import open_port_problems
from orchestrator.api.selection import Choices, Selection, select
from orchestrator.api.spec_origin import DEFAULT_FILE, SpecOrigin, write_built_spec
from orchestrator.errors import SpecError, UsageError
from orchestrator.events import Events
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.targets.target import Credentials
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.spec.document import suggest
from orchestrator.spec.settings import GivenSettings, Setting, read_settings

if TYPE_CHECKING:
    from orchestrator.api.doctor import Diagnosis
    from orchestrator.api.following import Following, Started
    from orchestrator.api.ownership import Ownership
    from orchestrator.compiler.build import Checked
    from orchestrator.fleet.apply.teardown import Teardown
    from orchestrator.fleet.fleet import Fleet
    from orchestrator.fleet.inspect.download import Fetched
    from orchestrator.fleet.inspect.execution import Execution, OutputLine
    from orchestrator.fleet.inspect.logs import LogLine
    from orchestrator.fleet.inspect.status import Status
    from orchestrator.fleet.plan.plan import Plan
    from orchestrator.results.record import RunResult
    from orchestrator.results.study.sweep_result import SweepResult
    from orchestrator.runs.handle import Connect, RunHandle
    from orchestrator.runs.listing import RunList

READY_SECONDS = 60
Names = Sequence[str]
File = str | os.PathLike[str]


class ProjectOptions(TypedDict, total=False):
    on: str | None
    devices: File | None
    accept_new_host_keys: bool
    events: Events | None


class Project:
    """A spec and where to run it. Every call reads the files afresh, and raises DeployError when it fails.

    The spec is a file, or a mapping whose paths start from `folder`. `set` overrides its keys for one call.
    """

    def __init__(
        self,
        spec: File | Mapping[str, object] = DEFAULT_FILE,
        *,
        folder: File | None = None,
        on: str | None = None,
        devices: File | None = None,
        accept_new_host_keys: bool = False,
        events: Events | None = None,
    ) -> None:
        if isinstance(spec, Mapping):
            self._origin = SpecOrigin.of_mapping(spec, Path(folder or ".").absolute())
        elif folder is None:
            self._origin = SpecOrigin.of_path(Path(spec))
        else:
            raise UsageError(f"the paths in {spec} start from its own folder. Drop `folder`, which is for a mapping.")
        self.spec = self._origin.path
        self._on = on
        self._devices = Path(devices) if devices else None
        self._events = events or Events()
        self._credentials = Credentials(accept_new_host_keys, self._events)
        self._warned: set[str] = set()
        self._blocks: list[Ownership] = []  # one for each `with` that is open, the innermost last

    @classmethod
    def build(cls, spec: Mapping[str, object], path: File = DEFAULT_FILE, **options: Unpack[ProjectOptions]) -> Self:
        """A project from a spec in Python, which is saved as a file of the user's own."""
        file = Path(path) / DEFAULT_FILE if Path(path).suffix not in (".yaml", ".yml") else Path(path)
        write_built_spec(spec, file)
        return cls(file, **options)

    def __enter__(self) -> Self:
        """Brings the cluster up. What that started is taken down again however the block ends, and if `up` fails."""
        from orchestrator.api.ownership import Ownership

        self._on = self._select().target.name
        self._blocks.append(Ownership())
        try:
            self.up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        from orchestrator.fleet.api_server import device_with_run

        owned = self._blocks.pop()
        if not owned.is_whole and not owned.added:
            return
        chosen = self._select()
        with chosen.fleet() as fleet:
            reason = owned.reason_to_leave(fleet)
            force = not reason and device_with_run(fleet) is not None  # it is the block's own
        if reason:
            self._events.warning(f"{chosen.cluster.name} is left up, since {reason}. `deploy down` stops it")
        elif owned.is_whole:
            self.down(force=force, wait=READY_SECONDS)
        elif entities := sorted(owned.added & {*chosen.cluster.entities, *chosen.cluster.devices}):
            self.down(only=entities, force=force, wait=READY_SECONDS)

    def compile(self, out: File, *, set: GivenSettings | None = None) -> list[Path]:
        """Write the three documents and the generated models. Uses no network."""
        from orchestrator.compiler.output.folder import write_outputs

        chosen = self._select(settings=read_settings(set))
        checked = self._check(chosen)
        topology = chosen.place(None, self._events)
        files = checked.outputs(topology)
        write_outputs(Path(out), files, chosen.cluster, topology)
        return [Path(out, name) for name in files]

    def graph(self, *, model: str | None = None, format: str = "text") -> str:
        """A picture of the cluster or of one model, as text, mermaid or svg. Uses no network."""
        from orchestrator.diagrams.draw import draw
        from orchestrator.diagrams.scene import Scene

        chosen = self._select()
        checked = self._check(chosen)
        models = chosen.cluster.models
        if model is not None and model not in models:
            raise UsageError(f"there is no model '{model}': {suggest(model, models, 'the spec has none')}")
        return draw(models[model] if model else Scene(chosen.place(None, self._events), checked.experiment), format)

    def plan(
        self, *, set: GivenSettings | None = None, only: Names = (), without: Names = (), out: File | None = None
    ) -> Plan:
        """What `up` would change. Unreachable devices and obstacles are part of the result. `out` saves it for `up`."""
        from orchestrator.api.rollout import Rollout
        from orchestrator.api.saved_plans import save_plan
        from orchestrator.fleet.plan.obstacles import Consent

        settings = read_settings(set)
        chosen = self._select(settings=settings, only=only, without=without)
        plan = Rollout(chosen, self._check(chosen, to_start=True), Consent(), self._events).preview()
        if out and not plan.unreachable:
            save_plan(plan, chosen, only, settings, Path(out))
        return plan

    def up(
        self,
        *,
        set: GivenSettings | None = None,
        only: Names = (),
        without: Names = (),
        plan: File | None = None,
        take_over: bool = False,
        force: bool = False,
        rollback: bool = True,
        timeout: float = READY_SECONDS,
        wait: float = 0,
        to_run: bool = False,
    ) -> Plan:
        """Apply the plan, and return it once every entity is ready. `to_run` first checks that `run` could follow."""
        from orchestrator.api.rollout import Rollout
        from orchestrator.api.saved_plans import load_plan
        from orchestrator.fleet.plan.obstacles import Consent

        settings = read_settings(set)
        saved = load_plan(Path(plan)) if plan else None
        if saved:
            if only or without or self._on not in (None, saved.target):
                raise UsageError("a saved plan says what it acts on. Drop --on, --only and --without.")
            settings = saved.settings_with(settings)
            only = saved.only
            without = saved.without
            self._on = saved.target
            self._devices = self._devices or (self.spec.parent / saved.overlay if saved.overlay else None)
        if take_over and only:
            raise UsageError("--take-over re-keys the whole cluster. Drop --only.")
        chosen = self._select(settings=settings, only=only, without=without)
        checked = self._check(chosen, to_start=True, to_run=to_run)
        rollout = Rollout(chosen, checked, Consent(take_over, force), self._events)
        claim = Claim("up", wait, self._events)
        with chosen.local_state.lock(claim):
            self._origin.keep(chosen.cluster.name)
            return rollout.perform(claim, saved, timeout, rollback, self._blocks[-1] if self._blocks else None)

    def rollback(self, *, force: bool = False, timeout: float = READY_SECONDS, wait: float = 0) -> list[Change]:
        """Go back to what ran before the last change. Doing so twice returns to where it was."""
        from orchestrator.fleet.api_server import require_no_run
        from orchestrator.fleet.apply.rollback import roll_back

        chosen = self._select(without=None)
        if problems := open_port_problems(chosen):
            raise SpecError(problems)
        with chosen.fleet(claim=Claim("rollback", wait, self._events)) as fleet:
            if not force:
                require_no_run(fleet)
            return roll_back(fleet, timeout, self._events)

    def run(
        self,
        *,
        set: GivenSettings | None = None,
        attach: bool = False,
        resume: bool | File = False,
        without: Names | None = None,
        wait: float = 0,
    ) -> RunResult:
        """Run the experiment and save its results. A run that starts and then fails is returned, with `ok` false.

        `resume` goes on from the checkpoints of the latest run, or of the one that it names.
        """
        from orchestrator.api.following import Following
        from orchestrator.fleet.inspect.status import warn_of_expiry

        if not attach:
            with self._started(read_settings(set), resume, without, wait) as (following, run, _):
                return following.follow(run)
        if resume or set:
            raise UsageError(f"--attach does not go with {'--resume' if resume else '--set'}. Drop one of the two.")
        chosen = self._select(without=without)
        with chosen.fleet() as fleet:
            warn_of_expiry(fleet, self._events)
            return Following(chosen, fleet, self._events).follow_latest()

    def start(
        self,
        *,
        set: GivenSettings | None = None,
        resume: bool | File = False,
        without: Names | None = None,
        wait: float = 0,
    ) -> RunHandle:
        """As `run`, but it returns once the run has started."""
        with self._started(read_settings(set), resume, without, wait) as (following, run, connect):
            return following.handle(run, connect)

    def sweep(
        self,
        set: GivenSettings | None = None,
        *,
        seeds: int | None = None,
        sample: int | None = None,
        sample_seed: int | None = None,
        out: File | None = None,
        fresh: bool = False,
        without: Names | None = None,
        wait: float = 0,
    ) -> SweepResult:
        """Run each combination of the values in `set`, or a `sample` of them, with so many `seeds`.

        Trials that an earlier call completed are kept. If any is not complete at the end, `ok` is false.
        """
        from orchestrator.api.sweeping import Sweeper, SweepOptions
        from orchestrator.api.trial_checks import refuse_keys_of_up
        from orchestrator.spec.grid import read_grid

        grid = read_grid(set, seeds, sample, sample_seed)
        refuse_keys_of_up(grid)
        # Neither an edit of the spec nor a `down` may move the later trials elsewhere.
        origin = self._origin.frozen()
        choices = _same_devices(self._select(settings=grid.combinations[0], without=without))
        return Sweeper(
            grid,
            SweepOptions(Path(out) if out else None, fresh, wait),
            lambda settings: select(origin, replace(choices, settings=settings), self._credentials),
            lambda chosen: self._check(chosen, to_run=True),
            self._events,
            self._note_run,
        ).perform()

    def attach(self) -> RunHandle:
        """The handle of the run in progress, or else of the latest that a device has, whoever started it."""
        from orchestrator.api.following import Following

        chosen = self._select(without=None)
        with chosen.fleet() as fleet:
            following = Following(chosen, fleet, self._events)
            return following.handle(following.latest(), self._connector(chosen))

    def cancel(self) -> RunResult | None:
        """Stop the run in progress, and save what it has. None if there is none."""
        from orchestrator.api.following import Following

        chosen = self._select(without=None)
        with chosen.fleet() as fleet:
            return Following(chosen, fleet, self._events).cancel()

    def list_runs(self) -> RunList:
        """The cluster's runs in brief, with the one in progress and those that only a device has."""
        from orchestrator.runs.listing import list_runs

        chosen = self._select(without=None)
        with chosen.fleet() as fleet:
            return list_runs(fleet, chosen.runs, self._events)

    def runs(self) -> list[RunResult]:
        """Those saved beside the spec, oldest first."""
        from orchestrator.results.record import RunResult, runs_in

        return [RunResult.load(folder) for folder in runs_in(self.spec.parent / RUNS_FOLDER)]

    def status(self, *, only: Names = ()) -> Status:
        chosen = self._select(only=only, without=None)
        with chosen.fleet() as fleet:
            return self._status_reader(chosen, fleet)()

    def watch(self, *, only: Names = (), seconds: float = 1) -> Iterator[Status]:
        """The status every so many seconds, with each entity's `cpu` and `memory`."""
        from orchestrator.fleet.inspect.watch import watch

        chosen = self._select(only=only, without=None)
        with chosen.fleet() as fleet:
            yield from watch(fleet, self._status_reader(chosen, fleet), seconds)

    def doctor(self, *, only: Names = ()) -> Diagnosis:
        from orchestrator.api.doctor import diagnose

        return diagnose(self._select(only=only), self._events)

    def logs(self, only: Names = (), *, lines: int = 50, follow: bool = False) -> Iterator[LogLine]:
        from orchestrator.fleet.inspect.logs import read_logs

        chosen = self._select(only=only, without=None)
        whole_devices = dict.fromkeys(chosen.only) if chosen.only else None  # so that their old hosts are visited too
        with replace(chosen, only=whole_devices).fleet() as fleet:
            yield from read_logs(fleet, chosen.only, lines, follow, self._events)

    def exec(
        self,
        command: Sequence[File],
        *,
        only: Names = (),
        without: Names = (),
        timeout: float | None = None,
        on_line: Callable[[OutputLine], None] | None = None,
    ) -> Execution:
        """Run a command on all devices at once. Failures there, and unreachable devices, are part of the result.

        `on_line` hears each line as it comes, from any thread but never from two at once.
        """
        from orchestrator.api.visits import command_words, unsurveyed_fleet
        from orchestrator.fleet.inspect.execution import execute

        if not (words := command_words(command)):
            raise UsageError("there is no command to run. Put it after `--`, as in `deploy exec -- df -h`.")
        with unsurveyed_fleet(self._select_to_visit(only, without)) as fleet:
            return execute(fleet, words, timeout, on_line, self._events)

    def ssh_command(self, device: str, command: Sequence[File] = (), *, terminal: bool = False) -> list[str]:
        """The arguments, for `subprocess.run`, that open a shell on a device or run `command` there."""
        from orchestrator.api.visits import command_words, login_command

        return login_command(self._select(is_visit=True), device, command_words(command), terminal)

    def fetch(
        self, path: File, out: File = "fetched", *, only: Names = (), without: Names = (), force: bool = False
    ) -> Fetched:
        """Copy a file or folder from each device into `out`/<device>. Failures on devices are part of the result."""
        from orchestrator.api.visits import fetch

        return fetch(self._select_to_visit(only, without), os.fspath(path), Path(out), self._events, replaces=force)

    def down(
        self,
        *,
        purge: bool = False,
        forget: bool = False,
        only: Names = (),
        without: Names = (),
        force: bool = False,
        wait: float = 0,
    ) -> Teardown:
        """Collect the runs that nobody has, and stop what `up` started.

        `purge` also removes the cluster's files, wherever earlier moves and `down`s have left them. `forget` gives up
        on unreachable hosts that have left the spec or hold only files, and on runs that cannot be collected.
        """
        from orchestrator.api.takedown import take_down

        chosen = self._select(only=only, without=without, must_work=False, seeks_files=purge or forget)
        claim = Claim("down", wait, self._events)
        done = take_down(chosen, claim, self._events, purge=purge, forget=forget, force=force)
        if not chosen.local_state.targets():
            self._origin.discard(chosen.cluster.name)
        return done

    def chaos(self, action: str, name: str) -> str:
        """Kill or freeze an entity, stop or cut off a simulated device, or restore either. Returns what was done."""
        from orchestrator.api.chaos import stage_fault

        chosen = self._select()
        chosen.cluster.raise_device_problems()
        return stage_fault(chosen, action, name)

    @contextlib.contextmanager
    def _started(
        self, settings: Sequence[Setting], resume: bool | File, without: Names | None, wait: float
    ) -> Iterator[tuple[Following, Started, Connect]]:
        """Starts a run. The connections stay open within the block, so that following it takes no second login."""
        from orchestrator.api.checks import naming_settings
        from orchestrator.api.following import Following
        from orchestrator.api.running import RunStarter, can_spare
        from orchestrator.fleet.inspect.status import warn_of_expiry

        earlier = resume if isinstance(resume, bool) else Path(resume)
        if earlier:
            settings = self._settings_to_resume(earlier, settings, without)
        chosen = self._select(settings=settings, without=without)
        checked = self._check(chosen, to_run=True)
        fleet = chosen.fleet(claim=Claim("run", wait, self._events), can_spare=lambda names: can_spare(chosen, names))
        with fleet, naming_settings(chosen):
            warn_of_expiry(fleet, self._events)
            starter = RunStarter(chosen, fleet, self._events, self._note_run)
            run = starter.job(checked) if chosen.runs_a_job else starter.experiment(checked, earlier)
            yield Following(chosen, fleet, self._events), run, self._connector(chosen)

    def _connector(self, chosen: Selection) -> Connect:
        """Each fleet gets a target of its own, since closing one hangs up its target's shared connections."""
        choices = _same_devices(chosen)
        # The handle goes on working if the spec is edited meanwhile.
        origin = SpecOrigin(self.spec.absolute(), chosen.cluster.document.text)
        return lambda: select(origin, choices, self._credentials).fleet()

    def _note_run(self, name: str) -> None:
        for block in self._blocks:
            block.runs.add(name)

    def _settings_to_resume(
        self, resume: bool | Path, given: Sequence[Setting], without: Names | None
    ) -> list[Setting]:
        """Those of the earlier run, and then the given ones."""
        from orchestrator.results.resume import find_run, settings_of
        from orchestrator.runs.collector import Collector, require_inventory

        chosen = self._select(settings=given, without=without)
        if chosen.runs_a_job:
            raise UsageError("a script does not go with --resume. Drop one of the two.")
        with chosen.fleet() as fleet:  # its record may be only on its device so far
            Collector(fleet, chosen.runs, self._events).collect_earlier(require_inventory(fleet))
        earlier = find_run(chosen.runs, chosen.cluster.name, resume if isinstance(resume, Path) else None)
        inherited = [each for each in settings_of(earlier) if each.key not in {setting.key for setting in given}]
        for secret in (each for each in inherited if each.is_secret):
            self._warn(f"the run {earlier.folder.name} had --set {secret.key}, whose value is not saved. Pass it again")
        return [*(each for each in inherited if not each.is_secret), *given]

    def _status_reader(self, chosen: Selection, fleet: Fleet) -> Callable[[], Status]:
        from orchestrator.fleet.inspect.status import read_status, warn_of_expiry

        declared = None if chosen.cluster.problems else chosen.place(fleet, self._events)
        warn_of_expiry(fleet, self._events)
        return lambda: read_status(fleet, declared)

    def _select(
        self,
        *,
        settings: Sequence[Setting] = (),
        only: Names = (),
        without: Names | None = (),
        must_work: bool = True,
        seeks_files: bool = False,
        is_visit: bool = False,
    ) -> Selection:
        choices = Choices(self._on, self._devices, settings, only, without, must_work, seeks_files, is_visit)
        chosen = select(self._origin, choices, self._credentials)
        self._events.target(chosen.describe())
        for name in chosen.local_state.earlier_names():
            self._warn(f"{name} is still up from this file. To stop it, put that `name` back and run `deploy down`")
        return chosen

    def _select_to_visit(self, only: Names, without: Names) -> Selection:
        """The devices that the last `up` left out stay out, unless `only` names them."""
        return self._select(only=only, without=without if only or without else None, must_work=False, is_visit=True)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._events.warning(text)

    def _check(self, chosen: Selection, *, to_start: bool = False, to_run: bool = False) -> Checked:
        from orchestrator.api.checks import check_spec, warnings_of_secrets

        checked = check_spec(chosen, to_start=to_start, to_run=to_run)
        for text in (*checked.warnings(), *warnings_of_secrets(chosen.cluster)):
            self._warn(text)
        return checked


def _same_devices(chosen: Selection) -> Choices:
    overlay = chosen.cluster.overlay.path.absolute() if chosen.cluster.overlay else None
    return Choices(chosen.target.name, overlay, without=chosen.cluster.left_out)
