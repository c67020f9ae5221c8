"""Holds a run in the middle of a phase, so that a test acts there however fast or slow the machine is.

gate = MidPhaseGate(workspace, "train").install()  # before `up`
with gate.holding(lambda: BackgroundRun(workspace.project)) as run:
    workspace.project().chaos("kill", "c1")
result = run.result()
"""

import contextlib

from testbed.waiting import wait_until

TASK = """
import pathlib, time

class Held:
    def preprocess(self, batch):
        context, config = self.context, self.context.config
        if context.phase == config["phase"] and context.iteration >= config["iteration"]:
            closed = pathlib.Path(config["closed"])
            if closed.exists():
                closed.with_suffix(".reached").touch()
            while closed.exists():
                time.sleep(0.02)
        return batch.features, batch.labels
"""


class MidPhaseGate:
    """For clusters on this machine. It is open except inside `holding`, and changes no weights."""

    def __init__(self, workspace, phase, iteration=15):
        self._workspace = workspace
        self._closed = workspace.folder / "gate.closed"
        self._reached = self._closed.with_suffix(".reached")
        self._config = {"phase": phase, "iteration": iteration, "closed": str(self._closed)}

    def install(self):
        """Gives each model of the spec the task that waits at the gate."""
        self._workspace.write("held.py", TASK)
        for model in self._workspace.spec["models"].values():
            model |= {"task": "held:Held", "config": dict(self._config)}
        self._workspace.save()
        return self

    @contextlib.contextmanager
    def holding(self, start_run):
        """Gives what `start_run()` returns, once a worker waits at the gate."""
        self._reached.unlink(missing_ok=True)
        self._closed.touch()
        try:
            run = start_run()
            wait_until(self._reached.exists)
            yield run
        finally:
            self._closed.unlink()
