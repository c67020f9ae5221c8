"""A host that hangs in the SSH handshake holds up only a command that needs it."""

import socket

import pytest

from orchestrator.events import Events
from orchestrator.fleet import fleet as fleet_module
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.ssh import config
from orchestrator.fleet.targets.target import Credentials, SshTarget
from orchestrator.spec.load import load_cluster
from tests.support.experiments import one_device
from tests.support.workspace import unique_name


@pytest.fixture
def survey(workspace, monkeypatch):
    """Gives the cause for a device whose port accepts connections and says nothing."""
    monkeypatch.setattr(fleet_module, "EARLY_SECONDS", 0.2)
    monkeypatch.setattr(config, "LOGIN_SECONDS", 2)

    def run(setting, can_spare):
        address = f"HostName 127.0.0.1\nPort {listener.getsockname()[1]}"
        workspace.write(
            "ssh_config", f"Host mute\n{setting}\nHost mute gate\n{address}\nUserKnownHostsFile /dev/null\n"
        )
        spec = one_device(unique_name(), {"m": {"type": "classification", "layers": "64,10"}})
        spec |= {"devices": {"box": {"ssh": "mute"}}, "ssh_config": str(workspace.folder / "ssh_config")}
        target = SshTarget(load_cluster(workspace.save(spec).path), Credentials(False, Events()))
        with Fleet(target, [], at_next_up=False, can_spare=can_spare) as fleet:
            return fleet.unreachable["box"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield run


@pytest.mark.parametrize("setting", ["", "ProxyJump gate"])
def test_one_that_can_be_spared_is_given_up_early(survey, setting):
    assert survey(setting, lambda devices: devices == ["box"]).what == "no answer to SSH within 0.2 s"


@pytest.mark.parametrize(("setting", "is_spare"), [("", False), ("ConnectTimeout 30", True)])
def test_one_that_is_needed_or_has_its_own_deadline_gets_its_full_time(survey, setting, is_spare):
    assert survey(setting, lambda devices: is_spare).what.endswith("no answer while logging in")
