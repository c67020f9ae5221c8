"""`up`, `plan` and `status` over real sshds, beside pyinfra, Ansible and scp: `python -m benchmarks.fleet [PART]...`.

The small job puts three 6 kB JSON files and a 150 kB bundle on each device, and starts three web servers there.
Needs root on Linux, and busybox.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import yaml

from benchmarks.peer_tools import PEERS, peers
from benchmarks.timing import DEPLOY, ROUNDS, interleaved, run_parts, show, timed
from testbed.hosts import Lab

SERVER = ["busybox", "httpd", "-f", "-p", "{{ entity.port }}", "-h", "{{ release }}/files"]
PORTS = {"r": 20001, "s": 20002, "t": 20003}


class Job:
    def __init__(self, lab, folder, ports):
        self.lab, self.folder, self.tools = lab, folder, peers()
        shutil.copytree(PEERS, folder, dirs_exist_ok=True)
        (folder / "files").mkdir()
        for name in "abc":
            (folder / f"files/{name}.json").write_text(json.dumps(secrets.token_hex(3000)))
        self.change()
        relayed = "".join(
            f"Host {host.alias}\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias {host.ipv4}\n"
            for host, port in zip(lab.hosts, ports, strict=False)
        )
        (folder / "config").write_text(lab.ssh_config(extra=relayed))
        known = "".join(f"[127.0.0.1]:{port} {x.keys['ed25519']}\n" for x, port in zip(lab.hosts, ports, strict=False))
        with (lab.folder / "known_hosts").open("a") as file:
            file.write(known)
        self.aliases = [host.alias for host in lab.hosts]
        spec = {
            "name": "bench",
            "playbook": "playbook.yaml",
            "ssh_config": "config",
            "devices": {"d": {"count": len(lab.hosts), "ssh": self.aliases}},
            "main_server": {"router": "r1"},
            "routers": {"r": {"device": "d", "port": PORTS["r"], "links": ["r1"]}},
            "sources": {name: {"device": "d", "port": PORTS[name], "router": "r1"} for name in "st"},
        }
        (folder / "deploy.yaml").write_text(yaml.safe_dump(spec))
        playbook = {"files": ["files"], "entities": {"default": {"command": SERVER}}}
        (folder / "playbook.yaml").write_text(yaml.safe_dump(playbook))
        hosts = [(alias, {"ssh_config_file": str(folder / "config")}) for alias in self.aliases]
        (folder / "inventory.py").write_text(f"hosts = {hosts!r}\n")

    def change(self, size=150_000):
        (self.folder / "files/bundle.bin").write_bytes(os.urandom(size))

    def deploy(self, verb="up"):
        return timed(*DEPLOY, verb, cwd=self.folder)

    def pyinfra(self):
        return timed(
            self.tools / "pyinfra",
            "-y",
            "--parallel",
            len(self.aliases),
            "inventory.py",
            "pyinfra_job.py",
            cwd=self.folder,
        )

    def ansible(self, strategy="linear"):
        plugins = next(self.tools.parent.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
        settings = {"STRATEGY": strategy, "STRATEGY_PLUGINS": plugins, "PIPELINING": 1, "FORKS": len(self.aliases)}
        settings |= {"PYTHON_INTERPRETER": "/usr/bin/python3", "HOME": self.folder / "ansible"}
        settings["SSH_ARGS"] = f"-F {self.folder}/config -o ControlMaster=auto -o ControlPersist=60s"
        env = os.environ | {f"ANSIBLE_{key}": str(value) for key, value in settings.items()} | {"LC_ALL": "C.UTF-8"}
        env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = str(self.folder / "masters")
        command = self.tools / "ansible-playbook", "-i", ",".join(self.aliases) + ",", "ansible_job.yaml"
        return timed(*command, cwd=self.folder, env=env)

    def checked(self, took):
        """Every server must give the latest bundle."""
        opener, bundle = urllib.request.build_opener(urllib.request.ProxyHandler({})), self.folder / "files/bundle.bin"
        for host, port in ((host, port) for host in self.lab.hosts for port in PORTS.values()):
            with opener.open(f"http://{host.ipv4}:{port}/bundle.bin", timeout=30) as reply:
                assert reply.read() == bundle.read_bytes()
        return took.seconds

    def wipe(self):
        if (self.folder / ".deploy").exists():
            self.deploy("down")
            shutil.rmtree(self.folder / ".deploy")
        for master in self.folder.glob("masters/*"):
            subprocess.run(["ssh", "-S", master, "-O", "exit", "any"], capture_output=True)
        for host in self.lab.hosts:
            for pid in {int(path.read_text()) for path in host.home.glob("job/*.pid")} & host.pids():
                os.kill(pid, signal.SIGKILL)
            for path in host.home.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def cold(self, tool):
        def contender():
            seconds = self.checked(tool())
            self.wipe()
            return seconds

        return contender

    def warm(self, tool):
        def contender():
            tool()
            found = {"no change": self.checked(tool())}
            if tool == self.deploy:
                found |= {verb: self.deploy(verb).seconds for verb in ("plan", "status")}
            self.change()
            found["one file"] = self.checked(tool())
            self.wipe()
            return found

        return contender


@contextlib.contextmanager
def job_on(devices, round_trip=0):
    with Lab(devices) as lab, tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        ports = []
        if round_trip:
            command = [sys.executable, Path(__file__).with_name("relay.py"), str(round_trip)]
            relay = stack.enter_context(
                subprocess.Popen([*command, *(x.ipv4 for x in lab.hosts)], stdout=subprocess.PIPE)
            )
            stack.callback(relay.terminate)
            ports = relay.stdout.readline().decode().split()
        yield Job(lab, Path(folder), ports)


def cold():
    for devices, round_trip in ((16, 0), (64, 0), (4, 0.04)):
        with job_on(devices, round_trip) as job:
            found = interleaved({"deploy": job.cold(job.deploy), "pyinfra": job.cold(job.pyinfra)})
        show(f"Cold up, {devices} devices at {round_trip * 1000:.0f} ms", found, "s")


def ansible():
    with job_on(16) as job:
        tools = {"deploy": job.deploy, "Ansible": job.ansible, "Mitogen": lambda: job.ansible("mitogen_linear")}
        show("Cold up, 16 devices", interleaved({name: job.cold(tool) for name, tool in tools.items()}), "s")


def warm():
    with job_on(16) as job:
        ours, theirs = interleaved({"deploy": job.warm(job.deploy), "pyinfra": job.warm(job.pyinfra)}).values()
    for name, seconds in ours.items():
        show(f"16 devices, {name}", {"deploy": seconds, "pyinfra with no change": theirs["no change"]}, "s")
    show("16 devices, one file", {"deploy": ours["one file"], "pyinfra": theirs["one file"]}, "s")


def push():
    def scp():
        took = timed("scp", "-F", "config", "files/bundle.bin", "host0:copy", cwd=job.folder)
        assert (job.lab.hosts[0].home / "copy").stat().st_size == 200_000_000
        job.wipe()
        return took.seconds

    with job_on(1) as job:
        job.change(200_000_000)
        show("Pushing 200 MB", interleaved({"deploy": job.cold(job.deploy), "scp": scp}, ROUNDS + 2), "s")


def many():
    with job_on(200) as job:
        job.checked(up := job.deploy())
        down = job.deploy("down")
        assert "Stopped 602 entities on 200 devices" in down.output
    print(f"200 devices: up {up.seconds:.1f} s and {up.mib:.0f} MiB, down {down.seconds:.1f} s and {down.mib:.0f} MiB")


if __name__ == "__main__":
    run_parts(cold, ansible, warm, push, many)
