"""A device with a real systemd and logind, which kills a user's processes at logout. It is a container."""

import io
import os
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest

import docker
from orchestrator.errors import DeployError
from orchestrator.sandbox.containers import list_subnets
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.subnet import choose_subnet, host_routes
from testbed.hosts import accepts, make_key
from tests.conftest import unavailable
from tests.support.workspace import fetch, wait_until

DOCKERFILE = """
FROM {base}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    dbus libpam-systemd openssh-server procps python3 systemd systemd-sysv \
 && useradd --create-home --home-dir '/home/a $b 100%' --password '*' pi \
 && echo KillUserProcesses=yes >> /etc/systemd/logind.conf && echo UserStopDelaySec=0 >> /etc/systemd/logind.conf \
 && echo AuthorizedKeysFile /etc/ssh/keys >> /etc/ssh/sshd_config
CMD ["sh", "-ec", "echo $KEY > /etc/ssh/keys; mount -t cgroup2 none /sys/fs/cgroup; exec /sbin/init"]
"""


@pytest.fixture
def device(engine, workspace):
    unavailable(not Path("/proc/self/cgroup").exists() and "only Linux can route to a container")
    text = DOCKERFILE.format(base=os.environ.get("DEPLOY_BASE_IMAGE", "debian:bookworm-slim"))
    image = engine.images.build(
        fileobj=io.BytesIO(text.encode()), network_mode=os.environ.get("DEPLOY_BUILD_NETWORK"), rm=True
    )[0]
    name = f"deploy-test-{secrets.token_hex(4)}"
    subnet = choose_subnet(name, [*host_routes(), *(x for each in list_subnets(Engine()).values() for x in each)])
    with ExitStack() as made:
        pools = [docker.types.IPAMPool(str(subnet))]
        made.callback(engine.networks.create(name, ipam=docker.types.IPAMConfig(pool_configs=pools)).remove)
        container = engine.containers.run(
            image,
            detach=True,
            network=name,
            environment={"KEY": make_key(workspace.folder / "key"), "container": "docker"},
            cap_add=["SYS_ADMIN"],
            cgroupns="private",
            security_opt=["apparmor=unconfined"],
            tmpfs={"/run": "", "/run/lock": ""},
        )
        made.callback(container.remove, force=True)
        made.callback(workspace.clean_up)
        config = f'IdentityFile "{workspace.folder}/key"\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n'
        workspace.with_web().write("config", config)
        spec = {key: workspace.spec[key] for key in ("name", "playbook")} | {"ssh_config": "config"}
        workspace.save(spec | {"devices": {"pi": {"ipv4": str(subnet[2]), "user": "pi"}}})
        container.is_booted = lambda: accepts(str(subnet[2])) and not container.exec_run("loginctl").exit_code
        wait_until(lambda: container.is_booted() and container.exec_run("test -e /run/nologin").exit_code)
        yield container


@pytest.mark.timeout(900)
def test_entities_outlive_a_logout_that_kills_and_return_after_a_reboot(workspace, device):
    def processes():
        return device.exec_run("pgrep -c -u pi -f http.server").output.strip()

    [linger] = [each for each in workspace.project().doctor().findings if each.check == "linger"]
    assert linger.result == "warning" and "sudo loginctl enable-linger pi" in linger.fix
    with pytest.raises(DeployError, match=r"KillUserProcesses.*sudo loginctl enable-linger pi"):
        workspace.project().up()
    device.exec_run("loginctl enable-linger pi")
    wait_until(lambda: not device.exec_run("systemctl is-active user@1000").exit_code)
    workspace.project().up()
    pids = workspace.pids()
    wait_until(lambda: b"No sessions" in device.exec_run("loginctl list-sessions").output)
    assert processes() == b"3" and workspace.pids() == pids

    assert len(workspace.save(workspace.spec | {"autostart": True}).project().up().changes) == 1
    router = workspace.entities()["router"]
    device.restart(timeout=0)
    wait_until(lambda: processes() == b"3" and accepts(router.ipv4, router.port))  # and nobody has logged in
    assert fetch(router, "bundle.bin") == "first" and wait_until(lambda: workspace.changes() == {})

    workspace.project().down()
    assert processes() == b"0" and not device.exec_run("find /home -name '*.service'").output
