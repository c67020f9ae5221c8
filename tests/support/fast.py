"""`pytest --fast` runs the tests that start no process.

No list or marker says which those are, so none can go stale. Python tells this plugin of every attempt to start a
process. It refuses the attempt, and reports the test as left out, whatever the test made of the refusal.
"""

import shutil
import sys

import pytest
from hypothesis import settings

PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec", "os.system"}
# These fixtures are processes. Their tests need not be tried.
HOST_FIXTURES = {"lab", "engine"}
# These fetch what is missing from the cache, once. The same tests run whether or not it was there.
FETCHING_FIXTURES = {"private_folders", "torch"}
FULL_EXAMPLES, FAST_EXAMPLES = 100, 20  # for property tests that do not say how many
REASON = "it starts a process"


def examples(count):
    """For a property test that says how many. It gets the same share of them as the others do."""
    return count * settings.default.max_examples // FULL_EXAMPLES


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out every test that starts a process")


def pytest_configure(config):
    if config.getoption("fast"):
        config.pluginmanager.register(ProcessGuard())
        settings.register_profile("fast", settings.default, max_examples=FAST_EXAMPLES)
        settings.load_profile("fast")


class ProcessGuard:
    def __init__(self):
        self._is_guarding = False
        self._has_refused = False
        sys.addaudithook(self._refuse_processes)

    def _refuse_processes(self, event, arguments):
        if event in PROCESS_EVENTS and self._is_guarding:
            self._has_refused = True
            pytest.skip(REASON)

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

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        if report.skipped and isinstance(report.longrepr, tuple) and report.longrepr[2].endswith(REASON):
            return ("", "", "") if report.when == "teardown" else ("left out", "", "LEFT OUT")
        return None
