"""How a task's `train` comes to its end once the end trigger has fired.

The loop over batches or epochs that it is in ends, as if the data had, so its code after that loop still runs. A task
that is in no such loop, or that trains on, is stopped by an exception.
"""

import contextlib
from collections.abc import Callable, Iterator

OVERRAN = "was stopped by `end` outside a loop over its batches, so the rest of its task's train did not run"
_MOST_IGNORED = 1000  # a task may hold on to an iterator that it never reads again


class Stop(BaseException):
    """It is no Exception, so that a task's own handlers let it pass."""

    def __init__(self, is_late: bool) -> None:
        self.is_late = is_late  # whether the task has run on since the end


class Ending:
    def __init__(self, has_fired: bool) -> None:
        self.has_fired = has_fired
        self.before_first_loop: Callable[[], None] = lambda: None
        self.after_loops: Callable[[], None] = lambda: None
        self._has_looped = False
        self._open_loops = self._ignored = 0

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        if self._has_looped:
            self.refuse_more()
        else:
            self._has_looped = True
            self.before_first_loop()
        self._open_loops += 1
        try:
            yield
        finally:
            self._open_loops -= 1
            if not self._open_loops:
                self.after_loops()

    @property
    def is_in_loop(self) -> bool:
        return bool(self._open_loops)

    def refuse_more(self) -> None:
        if self.has_fired:
            raise Stop(is_late=True)

    def ignores_call(self) -> bool:
        """For a call that can be left out without a trace, in what is left of the loop's body."""
        if self.has_fired and self._open_loops and self._ignored < _MOST_IGNORED:
            self._ignored += 1
            return True
        self.refuse_more()
        return False

    def after_iteration(self) -> None:
        if self.has_fired and not self._open_loops:
            raise Stop(is_late=False)
