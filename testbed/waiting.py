"""Waiting for something to happen. A deadline only ends a hang, so it is far beyond what a busy machine needs."""

import time

DEADLINE_SECONDS = 120


def wait_until(condition, seconds=DEADLINE_SECONDS):
    """Returns the first true value that `condition()` gives."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.05)
    return outcome
