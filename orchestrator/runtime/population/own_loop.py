"""A task's own `train`, for one participant.

It spans all of the participant's rounds, and its variables must outlast each of them, as they do on a member. So it has
a thread, which sleeps between its rounds. Only one thread of a worker runs at a time.
"""

import queue
import threading
from collections.abc import Callable

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.worker.ending import Stop


class OwnLoop:
    def __init__(self, train: Callable[[], None]) -> None:
        self._train = train
        self._may_go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._is_abandoned = False
        self.has_started = self.has_returned = False

    def resume(self) -> None:
        """Returns when it pauses or returns, and raises what it raises."""
        if self.has_started:
            self._may_go_on.put(True)
        else:
            self._start()
        if error := self._outcomes.get():
            raise error

    def pause(self) -> None:
        """On its own thread."""
        if not self._is_abandoned:
            self._outcomes.put(None)
            self._is_abandoned = not self._may_go_on.get()
        if self._is_abandoned:
            raise Stop(is_late=True)

    def abandon(self) -> None:
        """After a failure, so that no thread outlives the phase."""
        if self.has_started and not self.has_returned:
            self._may_go_on.put(False)
            self._outcomes.get()

    def _start(self) -> None:
        try:
            threading.Thread(target=self._run, name="participant", daemon=True).start()
        except RuntimeError:
            cause = "this device allows no more threads, and a task's own `train` takes one for each participant"
            raise RuntimeFault(f"{cause}. Spread the members over more devices, or raise `ulimit -u`.") from None
        self.has_started = True

    def _run(self) -> None:
        error = None
        try:
            self._train()
        except BaseException as raised:  # `resume` raises it on the worker's thread.
            error = raised
        self.has_returned = True
        self._outcomes.put(error)
