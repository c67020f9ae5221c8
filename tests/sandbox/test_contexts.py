"""The engine is the one that the `docker` command would use."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from orchestrator.errors import DeployError
from orchestrator.sandbox.engine import Engine
from tests.support.containers import containers


@pytest.fixture
def make_context(engine, tmp_path, monkeypatch):
    """Contexts as `docker context create` leaves them, with no config.json. `real` is the engine of these tests."""

    def make(name, address):
        command = ["docker", "context", "create", name, "--docker", f"host={address}"]
        subprocess.run(command, check=True, capture_output=True)

    real = Engine().endpoint
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    make("real", real)
    (tmp_path / "docker/cli-plugins").symlink_to(Path.home() / ".docker/cli-plugins")  # where Compose may be
    monkeypatch.setenv("DOCKER_CONTEXT", "real")
    return make


class EmptyEngine(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ApiVersion": "1.41"}' if self.path.endswith("version") else b"[]")


def test_docker_context_chooses_the_engine_and_down_on_another_is_refused(make_context, engine, workspace, monkeypatch):
    workspace.with_web().project(on="docker").up()
    assert set(containers(engine, workspace)) == {"hub", "edge"}
    with HTTPServer(("127.0.0.1", 0), EmptyEngine) as other, monkeypatch.context() as patch:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        make_context("other", f"tcp://127.0.0.1:{other.server_port}")
        patch.setenv("DOCKER_CONTEXT", "other")
        error = workspace.cli("down", code=1).stderr
        other.shutdown()
    assert f"made by the Docker engine at {Engine().endpoint}, and not at tcp://127.0.0.1" in error
    workspace.project().down(purge=True)
    assert not containers(engine, workspace)


def test_a_context_that_is_missing_or_has_no_engine_is_named(make_context, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    with pytest.raises(DeployError, match=r"(?s)cannot use its context.*misspelt.*docker context ls"):
        Engine()
    make_context("idle", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("DOCKER_CONTEXT", "idle")
    with pytest.raises(DeployError, match=f"no Docker engine answers at unix://{tmp_path}/absent"):
        Engine()
    subprocess.run(["docker", "context", "use", "real"], check=True, capture_output=True)
    monkeypatch.delenv("DOCKER_CONTEXT")
    assert Engine().attempt(["version"], seconds=60).returncode == 0
