import os
import shutil
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

import docker
from orchestrator.errors import DeployError
from orchestrator.sandbox.engine import Engine
from testbed.hosts import Lab
from testbed.materials import import_pytorch
from tests.support.workspace import Workspace

pytest_plugins = ["tests.support.fast", "tests.support.longest_first"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_folders(request):
    """Tests never touch the user's clusters or keys. Wheels are kept between sessions."""
    home = Path(tempfile.mkdtemp(prefix="deploy-test-"))
    cache = request.config.cache.mkdir("deploy" + os.environ.get("PYTEST_XDIST_WORKER", ""))
    shutil.rmtree(cache / "data", ignore_errors=True)
    os.environ.update(DEPLOY_HOME=str(home), DEPLOY_CACHE=str(cache))
    first = 10_000 + 5_500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 4)
    os.environ["DEPLOY_LOCAL_PORTS"] = f"{first}-{first + 5_499}"  # up to four test processes run clusters at once
    for name in ("SSH_AUTH_SOCK", "SSH_ASKPASS_REQUIRE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    yield home
    shutil.rmtree(home)


@pytest.fixture(scope="session")
def torch(private_folders):
    return import_pytorch()


@pytest.fixture
def make_workspace(tmp_path):
    made = []

    def make():
        made.append(Workspace(tmp_path / f"project {len(made)} é"))
        return made[-1]

    yield make
    for each in made:
        each.clean_up()


@pytest.fixture
def workspace(make_workspace):
    return make_workspace()


@pytest.fixture(scope="session")
def lab():
    unavailable(Lab.why_unavailable())
    with Lab(hosts=3) as made:
        yield made


@pytest.fixture
def web(workspace, lab):
    workspace.with_web().spec |= {
        "devices": {"hub": {"ssh": "host0"}, "edge": {"ssh": "host1"}},
        "ssh_config": "config",
    }
    workspace.write("config", lab.ssh_config())
    return workspace.save()


@pytest.fixture
def firewall():
    walled = []

    def block(host, rule):
        walled.append(host)
        host.run(
            "nft",
            f"table ip wall {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}",
        )

    def lift():
        while walled:
            walled.pop().run("nft", "flush ruleset")

    block.lift = lift
    yield block
    lift()


@pytest.fixture(scope="session")
def engine():
    """A client of the real engine, for looking behind the product's back."""
    try:
        Engine().require_compose()
    except DeployError as error:
        unavailable(str(error))
    with closing(docker.from_env()) as client:
        yield client


def unavailable(reason):
    """Skips on a developer's machine, but never in CI."""
    if reason:
        (pytest.fail if os.environ.get("DEPLOY_TEST_EVERYTHING") else pytest.skip)(reason)
