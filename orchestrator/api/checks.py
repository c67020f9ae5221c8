"""Check a spec as far as a verb needs it."""

import contextlib
from collections.abc import Iterator

from orchestrator.api.open_ports import open_port_problems
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked, check
from orchestrator.errors import UsageError
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.protocol.env_values import SHORTEST_SECRET, stand_ins
from orchestrator.spec.cluster import Cluster


def check_spec(chosen: Selection, *, to_start: bool = False, to_run: bool = False) -> Checked:
    """`to_start` entities and `to_run` the experiment each take more than compiling does."""
    document = chosen.cluster.document
    if to_start or to_run:
        if any(override.path == ("name",) for override in document.overrides):
            raise UsageError("--set name: `status` and `down` find a cluster by its name. Change it in the spec.")
        document.problems += open_port_problems(chosen)
    if to_start or (to_run and chosen.runs_a_job):
        report_missing_secrets(chosen.cluster)
    checked = check(chosen.cluster, to_run, to_start)
    if to_run and not checked.playbook.spec.job:
        _require_experiment(checked, document.label)
        if chosen.cluster.private_groups():
            from orchestrator.results.privacy.epsilon import dp_accounting

            dp_accounting()  # Nothing is spent unless the run can say how much.
    return checked


def report_missing_secrets(cluster: Cluster) -> None:
    for name, secret in cluster.code.secrets.items():
        if not secret.value:
            cause = f"the variable {secret.variable} is not set on this machine, or is empty"
            cluster.document.report(("env", name), cause, f"export {secret.variable} before this command")


def warnings_of_secrets(cluster: Cluster) -> list[str]:
    return [
        f"the secret {name} has under {SHORTEST_SECRET} characters, so it is not hidden where a process prints it"
        for name, secret in cluster.code.secrets.items()
        if secret.value and not stand_ins({name: secret.value})
    ]


@contextlib.contextmanager
def naming_settings(chosen: Selection) -> Iterator[None]:
    """A plain `up` would not mend a cluster that differs from what `--set` made of the spec."""
    try:
        yield
    except DeviceErrors as error:
        if error.code != "out_of_date" or not chosen.cluster.document.overrides:
            raise
        raise DeviceErrors(f"{error.summary}, with the same --set", error.failures, error.code) from None


def _require_experiment(checked: Checked, label: str) -> None:
    if checked.playbook.spec.stock:
        raise UsageError("stock Nerlnet's own API server runs the experiment. Give it the files from `deploy compile`.")
    if not checked.experiment:
        raise UsageError(f"{label} has no experiment to run. Add `experiment`; `deploy init` writes an example.")
    if not checked.playbook.spec.runtime:
        raise UsageError(f"the playbook of {label} does not ship deploy's runtime, which `run` needs. Use `native`.")
