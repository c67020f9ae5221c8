"""Real SSH hosts: a network namespace each, with its own sshd, a user who is not root, and a private home."""

import contextlib
import ipaddress
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testbed.waiting import wait_until

SSHD = "/usr/sbin/sshd"
USER, UID = "pi", 54321
PASSWORD, _HASH = "open sesame é", "$5$test$c6OFBvqspYsw8FgbZiwAPXsnBrzRv2EDzJM.sT43i5."
SHELLS = {USER: "/bin/bash", "fish": "/usr/bin/fish", "tcsh": "/usr/bin/tcsh"}  # by the user who has it


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def make_key(path, kind="ed25519", passphrase=""):
    run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "test", "-f", path)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


@dataclass
class SshHost:
    alias: str
    namespace: str
    ipv4: str
    home: Path
    keys: dict

    @property
    def log(self):
        return (self.home.parent / "log").read_text()

    def run(self, *command):
        return run("ip", "netns", "exec", self.namespace, *command)

    def pids(self):
        return set(map(int, run("ip", "netns", "pids", self.namespace).split()))

    def slot(self, cluster, device):
        return self.home / ".local/state/deploy/clusters" / cluster / device


class Lab:
    @staticmethod
    def why_unavailable():
        if sys.platform != "linux" or os.geteuid():
            return "SSH hosts need root on Linux, for network namespaces"
        if not all(map(shutil.which, (SSHD, "ip", "nft", "/usr/bin/python3", *SHELLS.values()))):
            return "SSH hosts need the openssh-server, iproute2, nftables, python3, fish and tcsh packages"
        return None

    def __init__(self, hosts):
        self.folder = Path(tempfile.mkdtemp(prefix="deploy-lab-"))
        self.folder.chmod(0o755)
        self.bridge = f"dt{secrets.token_hex(3)}"
        self.hosts = []
        self._count, self._servers = hosts, []

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        for server in self._servers:
            server.terminate()
            server.wait()
        for host in self.hosts:
            for pid in host.pids():  # only what these tests started can be in their namespace
                subprocess.run(["kill", "-9", str(pid)], capture_output=True)
            run("ip", "netns", "delete", host.namespace)
        subprocess.run(["ip", "link", "delete", self.bridge], capture_output=True)
        shutil.rmtree(self.folder)

    def ssh_config(self, known_hosts=None, identity=None, extra=""):
        aliases = "".join(f"Host {host.alias}\n  HostName {host.ipv4}\n" for host in self.hosts)
        return (
            f'{extra}\n{aliases}Host *\n  User {USER}\n  IdentityFile "{identity or self.folder / "login"}"\n'
            f'  UserKnownHostsFile "{known_hosts or self.folder / "known_hosts"}"\n  GlobalKnownHostsFile /dev/null\n'
        )

    def _build(self):
        subnet = _free_subnet()
        run("ip", "link", "add", self.bridge, "type", "bridge")
        run("ip", "address", "add", f"{subnet[1]}/24", "dev", self.bridge)
        run("ip", "link", "set", self.bridge, "up")
        Path("/run/sshd").mkdir(exist_ok=True)
        (self.folder / "authorized_keys").write_text(make_key(self.folder / "login") + "\n")
        users = "".join(f"{user}:{_HASH}:{UID}:{UID}::/home:{shell}\n" for user, shell in SHELLS.items())
        (self.folder / "passwd").write_text(Path("/etc/passwd").read_text() + users)
        for number in range(self._count):
            self._add_host(number, str(subnet[number + 10]))
        (self.folder / "known_hosts").write_text(
            "".join(f"{host.ipv4} {host.keys['ed25519']}\n" for host in self.hosts)
        )
        (self.folder / "ssh_config").write_text(self.ssh_config())
        for host in self.hosts:
            wait_until(lambda host=host: accepts(host.ipv4))

    def _add_host(self, number, ipv4):
        folder, namespace = self.folder / str(number), f"{self.bridge}-{number}"
        (folder / "home").mkdir(parents=True)
        os.chown(folder / "home", UID, UID)
        keys = {kind: make_key(folder / kind, kind) for kind in ("ed25519", "ecdsa")}
        run("ip", "netns", "add", namespace)
        host = SshHost(f"host{number}", namespace, ipv4, folder / "home", keys)
        self.hosts.append(host)
        run("ip", "link", "add", namespace, "type", "veth", "peer", "name", "eth0", "netns", namespace)
        run("ip", "link", "set", namespace, "master", self.bridge, "up")
        host.run("sh", "-c", f"ip address add {ipv4}/24 dev eth0 && ip link set eth0 up && ip link set lo up")
        self._servers.append(self._serve(host, 22))

    @contextlib.contextmanager
    def second_sshd(self, host, *settings):
        """On port 2222."""
        with self._serve(host, 2222, *settings) as server:
            try:
                wait_until(lambda: accepts(host.ipv4, 2222))
                yield
            finally:
                server.terminate()

    @contextlib.contextmanager
    def machine(self, host, home, *settings):
        """An sshd on port 2222, whose logins have this home, and a host name and process ids of their own."""
        apart = ["unshare", "--pid", "--uts", "--mount-proc", "--fork", "--kill-child"]
        apart += ["sh", "-c", 'echo "$0" > /proc/sys/kernel/hostname && exec "$@"', host.alias]
        before = host.pids()
        with self._serve(host, 2222, *settings, home=home, within=apart) as server:
            try:
                wait_until(lambda: accepts(host.ipv4, 2222))
                yield
            finally:
                server.kill()
        wait_until(lambda: host.pids() <= before)

    def _serve(self, host, port, *own, home=None, within=()):
        folder = host.home.parent
        settings = [*own, f"Port {port}", *(f"HostKey {folder / kind}" for kind in host.keys)]
        settings += [f"AuthorizedKeysFile {self.folder}/authorized_keys", "StrictModes no", "PidFile none"]
        settings += ["PasswordAuthentication no", "KbdInteractiveAuthentication no", "Subsystem sftp internal-sftp"]
        (folder / f"sshd_config{port}").write_text("\n".join(settings) + "\n")
        script = (
            f"mount --bind {shlex.quote(str(self.folder))}/passwd /etc/passwd && "
            f"mount --bind {shlex.quote(str(home or host.home))} /home && "
            f"exec {SSHD} -D -E {shlex.quote(str(folder))}/log -f {shlex.quote(str(folder))}/sshd_config{port}"
        )
        return subprocess.Popen(["ip", "netns", "exec", host.namespace, *within, "sh", "-c", script])


def _free_subnet():
    """A /24 from the range set aside for network tests, which no route here uses."""
    routes = json.loads(run("ip", "-json", "-4", "route"))
    used = [ipaddress.ip_network(route["dst"]) for route in routes if route["dst"] != "default"]
    subnets = ipaddress.ip_network("198.18.0.0/15").subnets(new_prefix=24)
    return secrets.choice([subnet for subnet in subnets if not any(map(subnet.overlaps, used))])


def accepts(ipv4, port=22):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((ipv4, port)) == 0
