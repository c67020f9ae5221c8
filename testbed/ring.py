"""A ring of routers with a run in the background: the stage for faults, in the soak and in the tests."""

import threading
import time
from concurrent.futures import Future

from orchestrator.events import Events
from testbed.waiting import DEADLINE_SECONDS, wait_until

BATCHES = 46  # in an epoch of the digits data, for two members with half of it each


def ring_spec(name, epochs=10, frequency=150):
    """The short way from the source to the clients is r1, r2, r3. The long way is r1, r5, r4, r3."""
    streams = [{"source": "s1", "workers": ["w"]}]
    return {
        "name": name,
        "devices": {"hub": {}, "relay": {}, "edge": {"count": 2}},
        "main_server": {"device": "hub", "router": "r1"},
        "routers": {
            "r1": {"device": "hub", "links": ["r5"]},
            "r2": {"device": "relay", "links": ["r1"]},
            "r3": {"device": "edge1", "links": ["r2"]},
            "r4": {"device": "edge2", "links": ["r3"]},
            "r5": {"device": "hub", "links": ["r4"]},
        },
        "sources": {"s1": {"device": "hub", "router": "r1", "frequency": frequency}},
        "clients": {"c": {"device": "edge", "router": "r3", "workers": {"w": "mlp"}}},
        "models": {"mlp": {"type": "classification", "layers": "64,64,10", "optimizer": {"lr": 0.003}}},
        "groups": {"fed": {"strategy": "fedavg", "members": ["w"]}},
        "experiment": {
            "data": {"path": "digits.csv", "holdout": 0.2},
            "phases": [
                {"name": "warm", "type": "training", "streams": streams},
                {"name": "train", "type": "training", "epochs": epochs, "streams": streams},
                {"name": "test", "type": "prediction", "streams": streams},
            ],
        },
    }


class BackgroundRun(Events):
    def __init__(self, make_project, **options):
        self.warnings = []  # with the time of each
        self.done = {}
        self.outcome = Future()
        project = make_project(events=self)
        threading.Thread(target=self._run, args=(project, options), daemon=True).start()

    def _run(self, project, options):
        try:
            self.outcome.set_result(project.run(**options))
        except BaseException as error:
            self.outcome.set_exception(error)

    def warning(self, text):
        self.warnings.append((time.monotonic(), text))

    def phases(self, phases):
        self.done = {phase["name"]: phase["batches"]["done"] for phase in phases}

    def reach(self, phase, batches, seconds=DEADLINE_SECONDS):
        """Returns once that many batches are done, or the run is over."""
        deadline = time.monotonic() + seconds
        while self.done.get(phase, 0) < batches and not self.outcome.done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"phase {phase} never reached {batches} batches")
            time.sleep(0.01)
        return self

    def warning_about(self, words):
        """Waits for a warning that has those words, and returns it."""
        return wait_until(lambda: next((text for _, text in self.warnings if words in text), None))

    def result(self, seconds=DEADLINE_SECONDS):
        return self.outcome.result(seconds)


def weights_of(result):
    return {name: (result.folder / name).read_bytes() for name in result.record["weights"]}
