"""The Python API. Each method is one verb of the command line."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from orchestrator.chaos import stage_fault
from orchestrator.compiler.build import Checked, check
from orchestrator.errors import UsageError
from orchestrator.events import Events
from orchestrator.fleet.logs import LogLine, read_logs
from orchestrator.fleet.obstacles import Consent
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan import Plan
from orchestrator.fleet.status import Status, read_status
from orchestrator.fleet.teardown import Teardown, tear_down
from orchestrator.formats.filenames import RUNS_FOLDER
from orchestrator.results.record import RunResult, runs_in
from orchestrator.rollout import Rollout
from orchestrator.running import Running
from orchestrator.selection import Selection, select
from orchestrator.spec.document import suggest
from orchestrator.storage import write_whole
from orchestrator.wording import some

READY_SECONDS = 60
_BUILT = b"# Written by Project.build, which replaces it.\n"


class Project:
    """A spec and where to run it. Every call reads the files afresh, and raises DeployError when it fails."""

    def __init__(
        self,
        spec: str | os.PathLike[str] = "deploy.yaml",
        *,
        on: str | None = None,
        devices: str | os.PathLike[str] | None = None,
        accept_new_host_keys: bool = False,
        events: Events | None = None,
    ) -> None:
        self.spec = Path(spec) / "deploy.yaml" if Path(spec).is_dir() else Path(spec)
        self._on, self._devices = on, Path(devices) if devices else None
        self._accept_new_host_keys = accept_new_host_keys
        self._events = events or Events()
        self._warned: set[str] = set()

    @classmethod
    def build(cls, spec: Mapping[str, Any], path: str | os.PathLike[str] = "deploy.yaml", **options: Any) -> Self:
        """A project from a spec in Python. It is saved, so that `deploy down` works even if this process is lost."""
        file = Path(path) / "deploy.yaml" if Path(path).suffix not in (".yaml", ".yml") else Path(path)
        if file.exists() and not file.read_bytes().startswith(_BUILT):
            raise UsageError(f"{file} was not written by Project.build, so it is kept. Pass another path.")
        plain = json.loads(
            json.dumps(spec, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        )
        write_whole(
            file, [_BUILT, yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True).encode()]
        )
        return cls(file, **options)

    def __enter__(self) -> Self:
        """Brings the cluster up. It is taken down again however the block ends, and if `up` itself fails."""
        self._on = self._select().target.name
        try:
            self.up()
        except BaseException:
            if self._on in self._select().memory.targets():  # or nothing was changed, and what runs is someone else's
                self.down()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        self.down()

    def compile(self, out: str | os.PathLike[str]) -> list[Path]:
        """Write the three documents and the generated models. Uses no network."""
        chosen = self._select()
        files = self._check(chosen).outputs(chosen.place(None, self._events))
        for name, file in files.items():
            write_whole(Path(out, name), file.chunks())
        return [Path(out, name) for name in files]

    def graph(self, *, model: str | None = None, format: str = "text") -> str:
        """A picture of the cluster or of one model, as text, mermaid or svg. Uses no network."""
        from orchestrator.pictures.draw import draw
        from orchestrator.pictures.scene import Scene

        chosen = self._select()
        checked, models = self._check(chosen), chosen.cluster.models
        if model is not None and model not in models:
            raise UsageError(f"there is no model '{model}': {suggest(model, models, 'the spec has none')}")
        return draw(models[model] if model else Scene(chosen.place(None, self._events), checked.experiment), format)

    def plan(self) -> Plan:
        """What `up` would change. Unreachable devices and obstacles are part of the result."""
        chosen = self._select()
        return Rollout(chosen, self._check(chosen, to_start=True), Consent(), self._events).preview()

    def up(
        self, *, take_over: bool = False, force: bool = False, timeout: float = READY_SECONDS, to_run: bool = False
    ) -> Plan:
        """Apply the plan, and return it once every entity is ready. `to_run` first checks that `run` could follow."""
        chosen = self._select()
        rollout = Rollout(chosen, self._check(chosen, True, to_run), Consent(take_over, force), self._events)
        with chosen.memory.lock():
            return rollout.perform(timeout)

    def run(self, *, attach: bool = False, resume: bool | str | os.PathLike[str] = False) -> RunResult:
        """Run the experiment and save its results. A run that starts and then fails is returned, with `ok` false.

        `resume` goes on from the checkpoints of the latest run, or of the one that it names.
        """
        chosen = self._select()
        if resume and (attach or (chosen.cluster.playbook and chosen.cluster.playbook.spec.job)):
            raise UsageError(f"{'--attach' if attach else 'a script'} does not go with --resume. Drop one of the two.")
        checked = None if attach else self._check(chosen, to_run=True)
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            running = Running(chosen, fleet, self.spec.parent / RUNS_FOLDER, self._events)
            if chosen.cluster.playbook and chosen.cluster.playbook.spec.job:
                return running.job(checked)
            return running.experiment(checked, resume if isinstance(resume, bool) else Path(resume))

    def runs(self) -> list[RunResult]:
        """Those saved beside the spec, oldest first."""
        return [RunResult.load(folder) for folder in runs_in(self.spec.parent / RUNS_FOLDER)]

    def status(self) -> Status:
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            playbook = chosen.cluster.playbook
            declared = None if chosen.cluster.problems else chosen.place(fleet, self._events)
            return read_status(fleet, declared, playbook is not None and playbook.is_per_device)

    def logs(self, entities: Sequence[str] = (), *, lines: int = 50, follow: bool = False) -> Iterator[LogLine]:
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            yield from read_logs(fleet, chosen.cluster.aliases(), list(entities), lines, follow, self._events)

    def down(self, *, purge: bool = False, forget: bool = False) -> Teardown:
        """Stop what `up` started. `forget` gives up on unreachable hosts that have left the spec."""
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            done, failures = tear_down(fleet, purge and not chosen.target.makes_devices)
        done.purged |= chosen.target.dismantle(purge)
        for host, cause in () if forget else fleet.unreachable_retired.items():
            failures[f"{host.device} (once at {host.ssh})"] = f"{cause} If it is gone for good: `deploy down --forget`."
        if failures and not chosen.target.makes_devices:
            summary = (
                f"entities may still be running on {some(failures)}; all others are stopped. Run `deploy down` again"
            )
            raise DeviceErrors(summary, failures.items())
        chosen.forget()
        return done

    def chaos(self, action: str, name: str) -> str:
        """Kill or freeze an entity, stop or cut off a simulated device, or restore either. Returns what was done."""
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        return stage_fault(chosen, action, name)

    def _select(self) -> Selection:
        chosen = select(self.spec, self._on, self._devices, self._accept_new_host_keys)
        self._events.target(chosen.describe())
        for name in chosen.memory.earlier_names():
            self._warn(f"{name} is still up from this file. To stop it, put that `name` back and run `deploy down`")
        return chosen

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._events.warning(text)

    def _check(self, chosen: Selection, to_start: bool = False, to_run: bool = False) -> Checked:
        checked, label = check(chosen.cluster, to_run, to_start), chosen.cluster.document.label
        to_run = to_run and not checked.playbook.spec.job
        if to_run and checked.playbook.spec.stock:
            raise UsageError(
                "stock Nerlnet's own API server runs the experiment. Give it the files from `deploy compile`."
            )
        if to_run and not checked.experiment:
            raise UsageError(f"{label} has no experiment to run. Add `experiment`; `deploy init` writes an example.")
        if to_run and not checked.playbook.spec.runtime:
            raise UsageError(
                f"the playbook of {label} does not ship deploy's runtime, which `run` needs. Use `native`."
            )
        for text in checked.warnings():
            self._warn(text)
        return checked
