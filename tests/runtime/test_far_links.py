"""Real clusters over links that are long, or that a firewall forgets."""

import os
import signal
import subprocess
import threading

import pytest

from orchestrator.agent.slot import Slot
from orchestrator.agent.status import describe
from orchestrator.runtime.host import Host
from orchestrator.runtime.transport import network
from testbed.links import long_link, why_no_long_links
from testbed.waiting import wait_until
from tests.conftest import unavailable
from tests.support.workspace import DEPLOY, digits_spec, unique_name

FORGET_SECONDS = 4

PAUSING_TASK = f"""
import time

class Pausing:
    def preprocess(self, batch):
        if self.context.iteration == 5:
            time.sleep({2 * FORGET_SECONDS})
        return batch.features, batch.labels
"""


def test_entities_connect_to_routers_that_are_a_second_away(workspace, lab):
    """One source has a single router, and the other a spare one. Only their own links are long."""
    unavailable(why_no_long_links())
    workspace.write("config", lab.ssh_config())
    spec = {
        "name": unique_name(),
        "ssh_config": "config",
        "devices": {"hub": {"ssh": "host0"}, "far": {"ssh": "host1"}},
        "main_server": {"device": "hub", "router": "r1"},
        "routers": {"r1": {"device": "hub"}, "r2": {"device": "hub", "links": ["r1"]}},
        "sources": {"single": {"device": "far", "router": "r1"}, "spared": {"device": "far", "router": ["r1", "r2"]}},
    }
    workspace.save(spec).project().up()
    pids, far = workspace.pids(), lab.hosts[1]
    slot = Slot("clusters", spec["name"], "far")
    slot.root = str(far.slot(spec["name"], "far"))

    def is_back(name):
        """It is asked here, since each request over SSH would take seconds."""
        report = describe(slot, name)
        return report["state"] == "ready" and report["pid"] != pids[name]

    with long_link(lab, far, round_trip_ms=900):
        for name in spec["sources"]:
            os.kill(pids[name], signal.SIGKILL)
        wait_until(lambda: is_back("single") and is_back("spared"))
        wait_until(lambda: all(is_back("spared") for _ in range(3)))  # and not only when a handshake happens to end


@pytest.fixture
def forgetful_firewall(lab, firewall):
    host, setting = lab.hosts[1], "net.netfilter.nf_conntrack_tcp_timeout_established"
    firewall(host, "ct state invalid drop")
    before = host.run("sysctl", "-n", setting).strip()
    host.run("sysctl", f"{setting}={FORGET_SECONDS}", "net.netfilter.nf_conntrack_tcp_loose=0")
    yield host
    host.run("sysctl", f"{setting}={before}", "net.netfilter.nf_conntrack_tcp_loose=1")


def test_an_all_reduce_goes_on_after_a_pause_that_a_firewall_would_forget(workspace, forgetful_firewall):
    """The whole cluster runs inside the host's namespace, where the firewall also sees the loopback links."""
    spec = digits_spec(epochs=1) | {"network": "trusted"}
    spec["groups"]["fed"] = {"strategy": "allreduce", "members": ["w"]}
    spec["models"]["mlp"]["task"] = "pausing:Pausing"
    spec["experiment"] |= {"stall_timeout": 60, "phases": spec["experiment"]["phases"][:1]}
    workspace.write("pausing.py", PAUSING_TASK)
    workspace.with_digits(spec).project(on="local").up()  # The packages are fetched where the index can be reached.
    workspace.project().down()
    inside = ["ip", "netns", "exec", forgetful_firewall.namespace]
    command = [*inside, *DEPLOY, "up", "--on", "local", "--run"]
    done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_entity_that_starts_while_its_first_router_is_down_takes_the_spare(workspace, monkeypatch):
    spec = {
        "name": unique_name(),
        "devices": {"hub": {}},
        "main_server": {"router": "r1"},
        "routers": {"r1": {"device": "hub"}, "r2": {"device": "hub", "links": ["r1"]}},
        "sources": {"s": {"device": "hub", "router": ["r2", "r1"]}},
    }
    project = workspace.save(spec).project()
    project.up()
    project.down(only=["r2"])
    monkeypatch.setattr(network, "LEASE_MS", 250)
    monkeypatch.setattr(network, "HANDSHAKE_SECONDS", 1)
    host, sessions = Host.load((workspace.slot("hub") / "current").resolve(), spec["name"], "s"), []
    threading.Thread(target=lambda: sessions.append(network.open_client_session(host)), daemon=True).start()
    with wait_until(lambda: sessions)[0] as session:
        wait_until(lambda: list(map(str, session.info.routers_zid())) == [network.zenoh_id("r1")])
