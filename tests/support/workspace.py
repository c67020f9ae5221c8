"""A project folder, driven as a user would drive it."""

import functools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import yaml

from orchestrator.agent.ports import _is_free
from orchestrator.compiler.placement import _free_port, local_ports
from orchestrator.project import Project
from testbed.waiting import DEADLINE_SECONDS
from testbed.waiting import wait_until as wait_until

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits"
DEPLOY = [sys.executable, "-m", "orchestrator"]
USUAL = ("mainServer", "apiServer", "router", "s", "c", *(f"{kind}{number}" for kind in "rsc" for number in range(9)))

WEB_PLAYBOOK = {
    "files": ["bundle.bin"],
    "entities": {
        "default": {
            "command": [
                *("{{ python }}", "-m", "http.server", "{{ entity.port }}"),
                *("--bind", "{{ entity.bind }}", "--directory", "{{ release }}"),
            ],
            "ready": "port",
        }
    },
}


def unique_name():
    """Ports derive from it, and the entities that the test may name get ones that no running cluster has."""
    entities = {*USUAL, *_entities_named_in(os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0])}
    while True:
        name = f"test-{secrets.token_hex(4)}"
        if all(_is_free("127.0.0.1", _free_port(f"local/{name}/{each}", set(), local_ports())) for each in entities):
            return name


@functools.cache
def _entities_named_in(test_file):
    text = (ROOT / test_file).read_text() if test_file else ""
    found = re.findall(r'"(\w+)"(?:: |\] = )\{\s*"device"', text)
    return {name + number for name in found for number in ("", "1", "2", "3")}


def digits_spec(epochs=30):
    spec = yaml.load((DIGITS / "digits.yaml").read_text(), yaml.CSafeLoader)
    spec["name"] = unique_name()
    spec["experiment"]["phases"][0]["epochs"] = epochs
    return spec


def web_spec():
    """Four small web servers: a cluster that needs no wheels."""
    return {
        "name": unique_name(),
        "playbook": "web.yaml",
        "devices": {"hub": {}, "edge": {}},
        "main_server": {"device": "hub", "router": "r1"},
        "routers": {"r1": {"device": "hub"}, "r2": {"device": "edge", "links": ["r1"]}},
    }


def fetch(entity, name):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{entity.ipv4}:{entity.port}/{name}", timeout=DEADLINE_SECONDS) as reply:
        return reply.read().decode()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "deploy.yaml"
        self.spec = None
        folder.mkdir()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, dict):
            content = yaml.dump(content, Dumper=yaml.CSafeDumper, sort_keys=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def save(self, spec=None):
        self.spec = spec or self.spec
        self.write("deploy.yaml", self.spec)
        return self

    def with_digits(self, spec=None):
        shutil.copy(DIGITS / "digits.csv", self.folder)
        return self.save(spec or digits_spec())

    def with_web(self, playbook=WEB_PLAYBOOK):
        self.write("bundle.bin", "first")
        self.write("web.yaml", playbook)
        return self.save(web_spec())

    def project(self, **options):
        return Project(self.path, **options)

    def cli(self, *arguments, code=0):
        done = subprocess.run([*DEPLOY, *arguments], cwd=self.folder, capture_output=True, text=True, input="")
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr or "error: " in done.stderr, done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*DEPLOY, *arguments], cwd=self.folder, text=True, **pipes)

    def entities(self, **options):
        return {entity.name: entity for entity in self.project(**options).status().entities}

    def pids(self, **options):
        return {name: entity.pid for name, entity in self.entities(**options).items()}

    def processes(self):
        """Every process of the cluster, supervisors included."""
        supervisors = [psutil.Process(pid).parent() for pid in self.pids().values() if pid]
        return [each for supervisor in supervisors for each in (supervisor, *supervisor.children(recursive=True))]

    def changes(self, **options):
        return {(each.device, each.entity, each.action): each.reason for each in self.project(**options).plan().changes}

    def slot(self, device):
        return Path(os.environ["DEPLOY_HOME"], "local", self.spec["name"], device)

    def clean_up(self):
        for memory in self.folder.glob(".deploy/*/up/*.json"):
            self.project(on=memory.stem).down(purge=memory.stem == "docker", force=True, wait=60)
