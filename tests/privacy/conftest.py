import subprocess
import sys

import pytest

from orchestrator.results.privacy.epsilon import dp_accounting


@pytest.fixture(scope="session")
def accountant():
    """It takes a second to import, and so is among the slow tests: those that start a process."""
    subprocess.run([sys.executable, "-S", "-c", ""], check=True)
    return dp_accounting()
