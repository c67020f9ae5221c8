"""Runs that go on with nobody following them, held at a gate so that no test depends on their speed."""

from tests.support.workspace import wait_until

GATED_TASK = """
import os, time

class Gate:
    def train(self, context):
        while not os.path.exists(os.environ["GATE"]):
            time.sleep(0.02)
        for batch in context.reader:
            context.advance()
"""


class Gate:
    def __init__(self, path):
        self._path, self.env = path, {"GATE": str(path)}

    def open(self):
        self._path.touch()

    def close(self):
        self._path.unlink(missing_ok=True)


def stored_runs(cluster):
    return set(cluster.slot("box").glob("entities/apiServer/runs/*"))


def has_ended(cluster, name, **options):
    lines = cluster.project(**options).logs(["apiServer"], lines=5)
    return any(line.text.startswith((f"run {name} is complete", f"run {name} failed")) for line in lines)


def unfollowed(cluster, starter, finishes=True, on="local"):
    """Starts a run and kills its follower at the gate, which is in the second phase. Returns the run's name."""
    cluster.gate.close()
    earlier = {run.folder for run in starter.project().runs()}

    def at_the_gate():
        runs = [run for run in starter.project().runs() if run.folder not in earlier]
        return [run.folder.name for run in runs if run.record["phases"]]

    with starter.start("run", "--on", on) as operator:
        try:
            [name] = wait_until(at_the_gate)
        finally:
            operator.kill()
    if finishes:
        cluster.gate.open()
        wait_until(lambda: has_ended(cluster, name, on=on))
    return name
