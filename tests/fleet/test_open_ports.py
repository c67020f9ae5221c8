"""A playbook whose ports let anyone in."""

import pytest

from tests.support.workspace import WEB_PLAYBOOK, digits_spec, is_running, unique_name


@pytest.mark.parametrize("playbook", ["torchrun", "nerlnet"])
def test_the_built_in_ones_are_refused_before_any_device_is_dialled(workspace, playbook):
    devices = {"hub": {"ssh": "127.0.0.1:1"}, "edge": {"ssh": ["127.0.0.2:1", "127.0.0.3:1"]}}
    spec = digits_spec() if playbook == "nerlnet" else {"name": unique_name(), "script": "train.py"}
    workspace.write("train.py", "")
    workspace.with_digits(spec | {"playbook": playbook, "devices": devices})
    for verb in ("plan", "up", "run", "rollback"):
        [problem] = workspace.json(verb, code=2)["problems"]
        assert problem["key"] == "playbook" and "say `network: trusted`" in problem["fix"]
    assert "real devices need `network: trusted`" in workspace.cli("compile").stderr


def test_a_simulation_needs_no_trust(workspace):
    assert workspace.with_web(WEB_PLAYBOOK | {"unencrypted": True}).json("up")["ok"]


def test_what_runs_can_be_looked_at_and_taken_down_once_the_trust_is_withdrawn(web):
    web.write("web.yaml", WEB_PLAYBOOK | {"unencrypted": True})
    assert "network: trusted" in web.cli("up", code=2).stderr
    assert {each.state for each in web.entities().values()} == {"stopped"}
    web.save(web.spec | {"network": "trusted"}).cli("up")

    web.save(web.spec | {"network": "untrusted"})
    [failure] = [each for each in web.json("doctor", code=1)["checks"] if each["result"] == "failed"]
    assert "network: trusted" in failure["fix"]
    pids = [each["pid"] for each in web.json("status")["entities"]]
    assert len(pids) == 4 and all(map(is_running, pids)) and "starting" in web.cli("logs").stdout
    web.cli("down", "--purge")
    assert not any(map(is_running, pids))
