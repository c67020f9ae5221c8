"""Deals runs out to several clusters, and keeps the evidence of each failure. It needs PyTorch on `sys.path`."""

import queue
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from testbed.soak.clusters import DockerCluster, FreePorts, LocalCluster
from testbed.soak.scenarios import draw_scenario
from testbed.soak.trial import LEFTOVER, Baseline, Trial

LOG_LINES = 1000


class Soak:
    def __init__(self, folder, seed, on="local", report=print):
        """A cluster that had a failure stays in `folder`, with its runs and its logs."""
        self._folder, self._seed, self._on, self._report = folder, seed, on, report
        self._ports = FreePorts()
        self._waiting = queue.SimpleQueue()
        self._is_stopping = False
        self._lock = threading.Lock()
        self._tally = Counter()

    def run(self, numbers, clusters):
        """Returns how often each kind of run, each event and each failure came about."""
        for number in numbers:
            self._waiting.put(number)
        with ThreadPoolExecutor(clusters) as threads:
            try:
                for each in [threads.submit(self._work) for _ in range(min(clusters, len(numbers)))]:
                    each.result()
            finally:
                self._is_stopping = True
        return self._tally

    def _work(self):
        # After a failure a fresh cluster takes over, so that one fault of the product's is counted once.
        while not self._is_stopping and not self._waiting.empty():
            cluster = LocalCluster(self._folder, self._ports) if self._on == "local" else DockerCluster(self._folder)
            is_sound = False
            try:
                cluster.up()
                is_sound = self._run_until_failure(cluster, Baseline(cluster))
            finally:
                self._take_down(cluster, is_sound)

    def _run_until_failure(self, cluster, baseline):
        """Returns whether there was none."""
        numbers = []
        while not self._is_stopping:
            try:
                number = self._waiting.get_nowait()
            except queue.Empty:
                break
            numbers.append(number)
            scenario, started = draw_scenario(self._seed, number, self._on), time.monotonic()
            verdict = Trial(cluster, baseline, scenario).perform()
            outcome = "FAILED" if verdict.failures else "ok"
            lines = [f"{number:3} {outcome} in {time.monotonic() - started:.0f} s, {scenario}"]
            lines += [f"    {kind}: {details}" for kind, details in verdict.failures]
            if verdict.failures:
                # The run before may have left the damage that this one showed.
                only = " ".join(map(str, numbers[-2:]))
                lines.append(f"    repeat it with --on {self._on} --seed {self._seed} --clusters 1 --only {only}")
                lines.append(f"    its runs and logs are in {cluster.folder}")
            self._note(["runs", f"runs: {scenario.kind}", *verdict.events, *dict(verdict.failures)], "\n".join(lines))
            if verdict.failures:
                return False
        return True

    def _take_down(self, cluster, is_sound):
        try:
            lines = cluster.project().logs(lines=LOG_LINES)
            text = "".join(f"{line.time} {line.entity}: {line.text}\n" for line in lines)
            (cluster.folder / "logs.txt").write_text(text)
        finally:
            left = cluster.down()
        if left:
            self._note([LEFTOVER], f"`down` left {left}. The logs are in {cluster.folder}")
        elif is_sound:
            shutil.rmtree(cluster.folder)

    def _note(self, counted, text):
        with self._lock:
            self._tally.update(counted)
            self._report(text)
