"""Places that still hold a cluster's files are remembered until they are purged or given up."""

import itertools
import json

import pytest

from orchestrator.errors import DeployError, UsageError
from tests.support.events import Warnings
from tests.support.workspace import is_running


@pytest.fixture
def listed(web):
    """The spec has no addresses, and hosts.yaml has them."""
    web.write("hosts.yaml", {"devices": web.spec["devices"], "ssh_config": web.spec.pop("ssh_config")})
    return web.save(web.spec | {"devices": {"hub": {}, "edge": {}}})


def holders(workspace, lab):
    name = workspace.spec["name"]
    return [host.slot(name, "hub").exists() or host.slot(name, "edge").exists() for host in lab.hosts]


def move_edge(workspace, **keys):
    workspace.spec["devices"]["edge"] = keys
    return workspace.save()


def test_a_purge_after_down_goes_to_the_last_devices_and_a_visit_asks(listed, lab):
    listed.project(devices=listed.folder / "hosts.yaml").up()
    project = listed.project()
    project.down()
    for is_purged in (False, True):
        assert holders(listed, lab) == [not is_purged, not is_purged, False]
        for visit in (lambda: project.exec(["true"]), lambda: project.fetch("x"), lambda: project.ssh_command("hub")):
            with pytest.raises(UsageError, match=r"--devices .*hosts.yaml'? for those, or --on local"):
                visit()
        assert project.down(purge=True).purged is not is_purged
    assert listed.project(on="local").exec(["true"]).ok


def test_up_after_down_goes_by_the_spec_and_its_purge_says_where_files_remain(listed, lab):
    listed.project(devices=listed.folder / "hosts.yaml").up()
    listed.project().down()
    listed.project().up()
    assert listed.slot("hub").exists()
    heard = Warnings()
    listed.project(events=heard).down(purge=True)
    assert "`deploy down --purge --on ssh`" in heard.texts[0] and holders(listed, lab) == [True, True, False]
    listed.project(on="ssh").down(purge=True)
    assert not any(holders(listed, lab))


def test_a_purge_clears_every_home_that_a_device_has_had(workspace, tmp_path):
    homes = [tmp_path / name for name in ("first", "second", "third")]
    move_edge(workspace.with_web(), home=str(homes[0])).project().up()
    for old, new in itertools.pairwise(homes):
        heard = Warnings()
        move_edge(workspace, home=str(new)).project(events=heard).up()
        [warning] = heard.texts
        assert f"Its files stay at this machine, in {old}, until `deploy down --purge`" in warning
    done = workspace.project().down(purge=True, only=["hub"])
    assert sorted(done.files_remain) == [f"edge (at this machine, in {home})" for home in homes]
    done = workspace.project().down(purge=True)
    assert done.purged and not done.files_remain and not [home for home in homes if (home / "local").exists()]


@pytest.mark.parametrize("is_back", [True, False])
def test_an_old_host_that_is_gone_concerns_only_a_purge(web, lab, firewall, is_back):
    web.project().up()
    move_edge(web, ssh="host2").project().up()
    firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")
    heard = Warnings()
    project = web.project(events=heard)
    project.up()
    project.down()
    assert not heard.texts
    with pytest.raises(DeployError, match=r"files remain on edge \(at host1\)\. .*--forget"):
        project.down(purge=True)
    assert holders(web, lab) == [False, True, False]
    if not is_back:
        assert project.down(purge=True, forget=True).files_remain == ["edge (at host1)"]
    firewall.lift()
    assert project.down(purge=True).purged is is_back and holders(web, lab) == [False, not is_back, False]


def test_a_purge_spares_an_old_place_where_the_cluster_was_started_from_elsewhere(workspace, make_workspace, tmp_path):
    workspace.with_web().spec["devices"] = {name: {"home": str(tmp_path / "old")} for name in ("hub", "edge")}
    workspace.save().project().up()
    workspace.project().down()
    other = make_workspace().with_web().save(json.loads(json.dumps(workspace.spec)))
    other.project().up()
    pids = other.pids()
    workspace.spec["devices"] = {"hub": {}, "edge": {}}
    with pytest.raises(DeployError, match="started there from another folder"):
        workspace.save().project().down(purge=True)
    assert all(map(is_running, pids.values())) and other.changes() == {}
