"""A saved plan, with the options that `plan` was given, which `up --plan` takes over."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.api.selection import Selection
from orchestrator.errors import UsageError
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.saved_plan import SavedPlan, hashes, relative
from orchestrator.spec.settings import Setting, read_settings


@dataclass(frozen=True)
class PlanWithSettings(SavedPlan):
    settings: list[str] = field(default_factory=list)  # as KEY=VALUE, without the values of `env`

    def settings_with(self, given: Sequence[Setting]) -> tuple[Setting, ...]:
        """The plan's own. Only the values of `env`, which a plan never holds, are given again."""
        saved = read_settings(self.settings)
        secrets = {setting.key: setting for setting in given if setting.is_secret}
        wanted = [setting.key for setting in saved if setting.is_secret]
        if unplanned := [setting.key for setting in given if setting.key not in wanted and setting not in saved]:
            raise UsageError(f"a saved plan says what it sets. Drop --set {unplanned[0]}, or make the plan again.")
        if missing := [key for key in wanted if key not in secrets]:
            raise UsageError(f"a saved plan holds no value of `env`. Pass --set {missing[0]}=... again.")
        return tuple(secrets.get(setting.key, setting) for setting in saved)


def load_plan(path: Path) -> PlanWithSettings:
    saved = PlanWithSettings.load(path)
    assert isinstance(saved, PlanWithSettings)
    return saved


def save_plan(plan: Plan, chosen: Selection, only: Sequence[str], settings: Sequence[Setting], path: Path) -> None:
    cluster = chosen.cluster
    PlanWithSettings(
        cluster=plan.topology.name,
        target=chosen.target.name,
        overlay=relative(cluster.overlay.path if cluster.overlay else None, cluster.document.path),
        only=[only] if isinstance(only, str) else list(only),
        without=list(cluster.left_out),
        changes=[asdict(change) for change in plan.changes],
        devices=hashes(plan),
        settings=[setting.shareable() for setting in settings],
    ).save(path)
