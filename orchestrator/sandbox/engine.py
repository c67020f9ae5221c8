"""The Docker engine: its SDK to inspect and to stage faults, and its CLI to build and for Compose."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from docker.context.config import get_current_context_name
from docker.errors import DockerException

import docker
from orchestrator.errors import DeployError

API_SECONDS = 60
_WITHOUT = "or simulate without Docker: --on local"


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: dict[str, str] = field(default_factory=dict)  # the variables that give the SDK a context's certificates


def find_endpoint() -> Endpoint:
    """Where the `docker` command looks for the engine, so that the SDK looks there too."""
    if not os.environ.get("DOCKER_CONTEXT") and get_current_context_name() == "default":
        return Endpoint(os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock")
    # The SDK takes a context that it cannot find for the default one, and finds none unless there is a config.json.
    done = _docker(["context", "inspect", "--format", "{{json .}}"], API_SECONDS, errors_to=subprocess.PIPE)
    if done.returncode:
        fix = "Name one from `docker context ls`, in DOCKER_CONTEXT or with `docker context use`."
        raise DeployError(f"Docker cannot use its context: {done.stderr.strip()}", "docker_unavailable", fix)
    context = json.loads(done.stdout)
    engine = context["Endpoints"]["docker"]
    if context["Name"] == "default" or not context["TLSMaterial"]:
        return Endpoint(engine["Host"])
    certificates = os.path.join(context["Storage"]["TLSPath"], "docker")
    verifies = "" if engine["SkipTLSVerify"] else "1"
    return Endpoint(engine["Host"], {"DOCKER_CERT_PATH": certificates, "DOCKER_TLS_VERIFY": verifies})


def _require_command() -> None:
    if not shutil.which("docker"):
        raise DeployError(
            "there is no `docker` command", "docker_unavailable", f"Install Docker with its Compose plugin, {_WITHOUT}."
        )


def _docker(arguments: list[str], seconds: float, errors_to: int) -> subprocess.CompletedProcess[str]:
    _require_command()
    # COMPOSE_FILE and its kin, meant for the user's own projects, must not reach ours.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COMPOSE_")}
    try:
        return subprocess.run(
            ["docker", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors_to,
            env=environment,
            cwd="/",  # nor may a .env file
            errors="replace",
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise DeployError(
            f"`docker {arguments[0]}` did not finish in {seconds:.0f} s", "docker_failed", "Check `docker info`."
        ) from None


def _is_forbidden(error: BaseException | None) -> bool:
    """The SDK wraps the system's error several times over."""
    while error and not isinstance(error, PermissionError):
        error = error.__cause__ or error.__context__
    return error is not None


class Engine:
    def __init__(self, endpoint: Endpoint | None = None) -> None:
        endpoint = endpoint or find_endpoint()
        self.endpoint = endpoint.address
        self._has_compose = False
        where = urlsplit(self.endpoint)
        if where.scheme in ("tcp", "ssh") and where.hostname not in ("127.0.0.1", "localhost"):
            raise DeployError(
                f"the Docker engine at {self.endpoint} is on another machine, and simulated devices are reached on "
                "127.0.0.1",
                "docker_unavailable",
                "Unset DOCKER_HOST and DOCKER_CONTEXT, or switch with `docker context use`.",
            )
        _require_command()
        variables = {**os.environ, **endpoint.tls, "DOCKER_HOST": self.endpoint}
        try:
            self._api = docker.from_env(timeout=API_SECONDS, environment=variables).api
        except (DockerException, OSError) as error:
            if _is_forbidden(error):
                fix = "Join the docker group (`sudo usermod -aG docker $USER`) and log in again"
                raise DeployError(
                    f"you have no permission to use the Docker engine at {self.endpoint}",
                    "docker_unavailable",
                    f"{fix}, {_WITHOUT}.",
                ) from None
            raise DeployError(
                f"no Docker engine answers at {self.endpoint}", "docker_unavailable", f"Start Docker, {_WITHOUT}."
            ) from None

    @contextmanager
    def api(self, purpose: str) -> Iterator[docker.APIClient]:
        try:
            yield self._api
        except (DockerException, OSError) as error:
            cause = getattr(error, "explanation", None) or error
            raise DeployError(
                f"Docker could not {purpose}: {cause}", "docker_failed", "Check `docker info`, then try again."
            ) from None

    def require_compose(self) -> None:
        if not self._has_compose:
            self._has_compose = self.attempt(["compose", "version"], seconds=30).returncode == 0
        if not self._has_compose:
            raise DeployError(
                "`docker compose` is missing", "docker_unavailable", f"Install Docker's Compose plugin, {_WITHOUT}."
            )

    def attempt(self, arguments: list[str], seconds: float) -> subprocess.CompletedProcess[str]:
        return _docker(arguments, seconds, errors_to=subprocess.STDOUT)

    def run(self, arguments: list[str], seconds: float, purpose: str, fix: str) -> None:
        done = self.attempt(arguments, seconds)
        if done.returncode:
            last = "".join(f"\n    {line}" for line in done.stdout.strip().splitlines()[-8:])
            raise DeployError(f"Docker could not {purpose}:{last}\n", "docker_failed", fix)
