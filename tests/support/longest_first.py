"""Hands the longest files out first, so that no test process is left with a long one at the end."""

from collections import Counter

import pytest

CACHE_KEY = "deploy/test_seconds"
# For a test that was never timed here, by the slowest fixture that it uses.
GUESSED_SECONDS = {"engine": 15, "standing": 5, "lab": 3, "shared": 1}
OTHER_SECONDS = 0.5


def pytest_configure(config):
    if not config.getoption("fast"):
        config.pluginmanager.register(LongestFirst(config))


class LongestFirst:
    def __init__(self, config):
        self._cache = config.cache
        self._is_worker = hasattr(config, "workerinput")
        self._earlier = self._cache.get(CACHE_KEY, {})
        self._measured = Counter()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        if not self._is_worker:
            return
        file_seconds = Counter()
        for item in items:
            file_seconds[item.path] += self._earlier.get(item.nodeid) or _guess_seconds(item)
        items.sort(key=lambda item: (-file_seconds[item.path], item.path))

    def pytest_runtest_logreport(self, report):
        self._measured[report.nodeid] += report.duration

    def pytest_sessionfinish(self):
        if not self._is_worker:
            self._cache.set(CACHE_KEY, self._earlier | self._measured)


def _guess_seconds(item):
    return max(GUESSED_SECONDS.get(name, OTHER_SECONDS) for name in item.fixturenames)
