"""`pytest --fast` runs the tests that start no process.

No list or marker says which those are. Python tells this plugin of every attempt to start a process. It refuses the
attempt, and reports the test as left out, whatever the test made of the refusal. Such a test is not tried again until
its file changes.
"""

import gc
import shutil
import sys

import pytest
from hypothesis import settings

PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec", "os.system"}
# These fixtures are processes. Their tests need not be tried.
HOST_FIXTURES = {"lab", "engine"}
# These fetch what is missing from the cache, once. The same tests run whether or not it was there.
FETCHING_FIXTURES = {"private_folders", "torch"}
FULL_EXAMPLES, FAST_EXAMPLES = 100, 10  # for property tests that do not say how many
REASON = "it starts a process"
CACHE_KEY = "fast/left_out"


def examples(count):
    """For a property test that says how many. It gets the same share of them as the others do."""
    return count * settings.default.max_examples // FULL_EXAMPLES


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out every test that starts a process")


def pytest_configure(config):
    if config.getoption("fast"):
        config.pluginmanager.register(ProcessGuard())
        config.pluginmanager.register(LeftOutBefore(config))
        settings.register_profile("fast", settings.default, max_examples=FAST_EXAMPLES)
        settings.load_profile("fast")
        gc.set_threshold(100_000)  # Each full collection walks through all of PyTorch.


def is_left_out(report):
    return report.skipped and isinstance(report.longrepr, tuple) and report.longrepr[2].endswith(REASON)


class LeftOutBefore:
    """Trying the tests only to leave them out would take a fifth of the time."""

    def __init__(self, config):
        self._config = config
        self._file_times = config.cache.get(CACHE_KEY, {})  # by test, as they were when it was left out

    def _file_time(self, test):
        return (self._config.rootpath / test.partition("::")[0]).stat().st_mtime

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        known = {item for item in items if self._file_times.get(item.nodeid) == self._file_time(item.nodeid)}
        self._config.hook.pytest_deselected(items=list(known))
        items[:] = [item for item in items if item not in known]

    def pytest_runtest_logreport(self, report):
        if is_left_out(report):
            self._file_times[report.nodeid] = self._file_time(report.nodeid)

    def pytest_sessionfinish(self):
        if not hasattr(self._config, "workerinput"):  # Only the first process hears of every test.
            self._config.cache.set(CACHE_KEY, self._file_times)


class ProcessGuard:
    def __init__(self):
        self._is_guarding = False
        self._has_refused = False
        sys.addaudithook(self._refuse_processes)

    def _refuse_processes(self, event, arguments):
        if event in PROCESS_EVENTS and self._is_guarding:
            self._has_refused = True
            pytest.skip(REASON)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        """PyTorch takes seconds to import, so one process runs all of its tests."""
        for item in items:
            group = "torch" if "torch" in item.fixturenames else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self._is_guarding = True
        self._has_refused = False
        try:
            return (yield)
        finally:
            self._is_guarding = False

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        was_guarding = self._is_guarding
        self._is_guarding = was_guarding and fixturedef.argname not in FETCHING_FIXTURES
        try:
            return (yield)
        finally:
            self._is_guarding = was_guarding

    @pytest.fixture(autouse=True)
    def no_cluster_files(self, private_folders):
        """A test that is left out cannot run `down` to remove what it unpacked."""
        shutil.rmtree(private_folders / "local", ignore_errors=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        if HOST_FIXTURES.intersection(item.fixturenames):
            pytest.skip(REASON)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if self._has_refused and (call.when == "call" or not report.passed):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 0, f"Skipped: {REASON}")
        return report

    def pytest_sessionfinish(self):
        """pytest and Python collect several more times as they exit, which would take seconds."""
        gc.freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        if is_left_out(report):
            return ("", "", "") if report.when == "teardown" else ("left out", "", "LEFT OUT")
        return None
