"""A cluster of the soak, on this machine or in Docker, and the count of its processes."""

import secrets
import socket
import threading
from contextlib import closing

import psutil

import docker
from orchestrator.compiler.placement import local_ports
from orchestrator.project import Project
from orchestrator.sandbox.compose import project_name
from testbed.processes import is_alive
from testbed.soak.experiment import write_project


class FreePorts:
    """Never gives a port twice, so that no cluster takes one from an entity that is restarting."""

    def __init__(self):
        self._ports = iter(local_ports())
        self._lock = threading.Lock()

    def __next__(self):
        with self._lock:
            return next(port for port in self._ports if _is_free(port))


class Cluster:
    on = None
    shared_folder = None

    def __init__(self, parent_folder):
        self.name = f"soak-{secrets.token_hex(3)}"
        self.folder = parent_folder / self.name
        self.folder.mkdir(parents=True)

    def project(self, **options):
        return Project(self.folder, on=self.on, **options)

    def up(self):
        self.project().up(timeout=300)

    def unready(self):
        entities = self.project().status().entities
        return [f"{each.name} is {each.state} ({each.detail})" for each in entities if each.state != "ready"]

    def take_steps(self):
        """The training steps of each member since the last call, repeated ones included. None if they are unknown."""
        return None


class LocalCluster(Cluster):
    on = "local"

    def __init__(self, parent_folder, ports):
        super().__init__(parent_folder)
        self.shared_folder = self.folder / "shared"
        self.shared_folder.mkdir()
        self._supervisors = {}
        self._seen = set()
        write_project(self.folder, self.name, ports, self.shared_folder)

    def up(self):
        super().up()
        self._supervisors = {each.name: psutil.Process(each.pid).parent() for each in self.project().status().entities}

    def down(self):
        """Returns what is left of it."""
        self.census()
        self.project().down(force=True, forget=True, wait=60)
        return [str(process) for process in self._seen if is_alive(process)]

    def entity_process(self, name):
        """Found without `status`, which a frozen entity holds up."""
        children = self._supervisors[name].children()
        if not children:
            raise LookupError(f"{name} has no process at the moment")
        return min(children, key=psutil.Process.create_time)

    def census(self):
        """How many processes each supervisor has, and how many of those seen earlier live on under none."""
        families = {name: [each, *each.children(recursive=True)] for name, each in self._supervisors.items()}
        supervised = {process for family in families.values() for process in family}
        escaped = {process for process in self._seen - supervised if is_alive(process)}
        self._seen = supervised | escaped
        return {name: len(family) for name, family in families.items()} | {"unsupervised": len(escaped)}

    def take_steps(self):
        files = list(self.shared_folder.glob("*.steps"))
        steps = {file.stem: file.stat().st_size for file in files}
        for file in files:
            file.unlink()
        return steps


class DockerCluster(Cluster):
    on = "docker"

    def __init__(self, parent_folder):
        super().__init__(parent_folder)
        write_project(self.folder, self.name)

    def down(self):
        """Returns what is left of it."""
        self.project().down(purge=True, force=True, forget=True, wait=60)
        with closing(docker.from_env()) as client:
            return [container.name for container in self._containers(client)]

    def census(self):
        """How many processes each container has, other than those of logins, which come and go."""
        with closing(docker.from_env()) as client:
            return {each.name: _count_processes(each) for each in self._containers(client)}

    def _containers(self, client):
        label = f"com.docker.compose.project={project_name(self.name)}"
        return client.containers.list(all=True, filters={"label": label})


def _count_processes(container):
    commands = [row[-1] for row in container.top()["Processes"]]
    return sum("sshd" not in command and "<defunct>" not in command for command in commands)


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
