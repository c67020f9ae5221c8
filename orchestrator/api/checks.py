"""Check a spec as far as a verb needs it."""

import contextlib
from collections.abc import Iterator

from orchestrator.api.open_ports import open_port_problems
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked, check
from orchestrator.errors import UsageError
from orchestrator.fleet.parallel import DeviceErrors


def check_spec(chosen: Selection, *, to_start: bool = False, to_run: bool = False) -> Checked:
    """`to_start` entities and `to_run` the experiment each take more than compiling does."""
    document = chosen.cluster.document
    if to_start or to_run:
        if any(override.path == ("name",) for override in document.overrides):
            raise UsageError("--set name: `status` and `down` find a cluster by its name. Change it in the spec.")
        document.problems += open_port_problems(chosen)
    checked = check(chosen.cluster, to_run, to_start)
    if to_run and not checked.playbook.spec.job:
        _require_experiment(checked, document.label)
    return checked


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
