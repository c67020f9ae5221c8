"""Three hosts behind a real sshd each. They have python3, and nothing of ours."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import DeployError
from orchestrator.fleet import connection
from orchestrator.fleet.ssh import host_keys
from testbed.hosts import make_key, run
from tests.support.workspace import DIGITS, fetch, is_running, wait_until


def trusting(web, lab, known_hosts, **options):
    web.write("config", lab.ssh_config(known_hosts=web.write("known_hosts", known_hosts), **options))
    return web


@pytest.mark.timeout(1800)
def test_digits_unchanged_trains_on_three_blank_hosts(make_workspace, lab):
    workspace, elsewhere = make_workspace().with_digits(), make_workspace()
    shutil.copy(DIGITS / "digits.yaml", workspace.path)
    overlay = {"devices": {"hub": {"ssh": "host0"}, "edge": {"ipv4": lab.hosts[1].ipv4}}}
    workspace.write("lab.yaml", overlay | {"ssh_config": str(lab.folder / "ssh_config")})
    idle = [host.pids() for host in lab.hosts]

    assert "torch: 2" in workspace.cli("up", "--devices", "lab.yaml").stderr
    record = workspace.json("run")  # the target and overlay are remembered
    assert record["ok"] and record["target"] == "ssh" and record["phases"][1]["accuracy"] >= 0.95
    assert [phase["batches"] for phase in record["phases"]] == [{"sent": n, "done": n, "lost": 0} for n in (1380, 12)]
    assert {each.device: each.ipv4 for each in workspace.entities().values()} == dict(
        zip(("hub", "edge1", "edge2"), (host.ipv4 for host in lab.hosts), strict=True)
    )
    assert [bool(list(host.home.glob(".local/state/deploy/environments/*/torch"))) for host in lab.hosts] == [
        False,
        True,
        True,
    ]
    assert workspace.changes() == {}

    for name in ("deploy.yaml", "lab.yaml"):
        shutil.copy(workspace.folder / name, elsewhere.folder)
    elsewhere.cli("down", "--devices", "lab.yaml", "--purge")
    wait_until(lambda: all(host.pids() <= before for host, before in zip(lab.hosts, idle, strict=True)))
    assert not [
        path for host in lab.hosts for path in host.home.rglob("*") if "digits" in path.parts or "torch" in path.parts
    ]


def test_entities_outlive_the_one_connection_and_two_clusters_share_a_device(web, make_workspace, lab):
    log = lab.folder / "1/log"
    logins = log.read_text().count("Accepted publickey")
    web.cli("up")
    assert log.read_text().count("Accepted publickey") == logins + 1

    other = make_workspace().with_web()
    other.write("config", lab.ssh_config())
    other.save(web.spec | {"name": other.spec["name"]}).project().up()
    other.project().down(purge=True)
    assert fetch(web.entities()["r2"], "bundle.bin") == "first"


def test_with_two_targets_up_commands_ask_which(web):
    web.project().up()
    web.project(on="local").up()
    assert "--on local or --on ssh" in web.cli("status", code=2).stderr
    web.project(on="ssh").down()
    assert {each.ipv4 for each in web.entities().values()} == {"127.0.0.1"}


def test_an_unreachable_device_is_reported_by_every_verb(web, lab, firewall):
    web.project().up()
    pids = web.pids()
    firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")

    plan = web.cli("plan", code=1)
    assert f"{lab.hosts[1].ipv4}:" in plan.stdout and "edge: cannot reach" in plan.stderr
    assert [each["state"] for each in web.json("status", code=1)["entities"]] == ["ready"] * 3 + ["unknown"]
    assert "nothing was changed. To go on with the rest, pass --without edge" in web.cli("up", code=1).stderr
    assert "may still be running on edge" in web.cli("down", code=1).stderr
    assert [name for name, pid in pids.items() if is_running(pid)] == ["r2"]
    firewall.lift()
    assert web.project().down().stopped == {"edge": ["r2"]}


def test_a_host_that_left_the_spec_is_cleared(web, lab):
    web.project().up()
    old = web.pids()["r2"]
    web.spec["devices"]["edge"] = {"ssh": "host2"}
    web.save().project().up()
    assert not is_running(old) and web.entities()["r2"].ipv4 == lab.hosts[2].ipv4


def test_a_project_can_move_and_a_dead_host_that_left_can_be_forgotten(web, lab, firewall):
    web.project().up()
    web.folder = web.folder.rename(web.folder.with_name("moved"))
    web.path = web.folder / "deploy.yaml"
    assert len(web.project().down().stopped) == 2

    web.project().up()
    firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")
    web.spec["devices"]["edge"] = {"ssh": "host2"}
    assert "may still run entities at host1" in web.save().cli("up").stderr
    assert "--forget" in web.cli("down", code=1).stderr
    web.cli("down", "--forget")
    firewall.lift()
    web.spec["devices"]["edge"] = {"ssh": "host1"}
    assert web.save().project().down().stopped == {"edge": ["r2"]}


@pytest.mark.parametrize("playbook", ["web.yaml", "native"])
def test_a_link_is_tried_from_the_device_that_dials_it(web, lab, firewall, playbook):
    hub, edge = lab.hosts[:2]
    firewall(hub, f"ip saddr {edge.ipv4} drop")
    with pytest.raises(DeployError, match=rf"edge: r2 is not ready: its link to r1 at {hub.ipv4}:\d+ is down"):
        web.save(web.spec | {"playbook": playbook}).project().up(timeout=3)
    firewall.lift()
    assert web.project().up().changes == []


def test_a_wrong_address_is_found_before_anything_changes(web, lab):
    web.spec["devices"]["edge"]["ipv4"] = lab.hosts[2].ipv4
    with pytest.raises(DeployError, match=r"edge: r2 cannot listen.*no address.*`bind`"):
        web.save().project().up()


def test_a_connection_that_freezes_ends_at_its_deadline(web, lab, firewall, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 2)
    web.write("bundle.bin", bytes(30 << 20))
    firewall(lab.hosts[1], "tcp dport 22 quota over 5 mbytes drop")
    with pytest.raises(DeployError, match=r"edge: no answer for 2 s in the step releases\.stage"):
        web.project().up()
    assert not (lab.hosts[0].slot(web.spec["name"], "hub") / "current").exists()
    firewall.lift()
    web.project().up()


def test_a_talkative_login_is_harmless_and_a_missing_python_is_named(web, lab):
    script = lab.hosts[1].home / ".bashrc"
    try:
        script.write_text("echo 'Welcome {'; echo noise >&2")
        assert not web.project().plan().unreachable
        script.write_text("PATH=/nowhere")
        cause = web.project().plan().unreachable["edge"]
        assert cause.code == "no_python" and "python3: command not found" in cause
    finally:
        script.unlink()


def test_a_changed_host_key_is_refused_with_both_fingerprints(web, lab):
    hub, edge = lab.hosts[:2]
    trusting(web, lab, f"{hub.ipv4} {hub.keys['ed25519']}\n{edge.ipv4} {hub.keys['ed25519']}\n")
    logins = (lab.folder / "1/log").read_text().count("Accepted")
    error = web.cli("up", "--accept-new-host-keys", code=1).stderr
    for number in (0, 1):
        assert run("ssh-keygen", "-lf", lab.folder / f"{number}/ed25519.pub").split()[1] in error
    assert "known_hosts:2" in error and (lab.folder / "1/log").read_text().count("Accepted") == logins


def test_the_users_record_of_a_key_counts_whatever_else_is_set_or_recorded(web, lab, tmp_path, monkeypatch):
    hub, edge = lab.hosts[:2]
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path))
    (tmp_path / "known_hosts").write_text(f"{edge.ipv4} {edge.keys['ed25519']}\n")
    extra = "GlobalKnownHostsFile none\nStrictHostKeyChecking accept-new"
    trusting(web, lab, f"{edge.ipv4} {hub.keys['ed25519']}\n", extra=extra)
    cause = web.project().plan().unreachable["edge"]
    assert cause.code == "host_key_changed" and "host key has changed" in cause


def test_an_unknown_host_key_needs_consent_and_the_users_file_stays_as_it_is(web, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path / "home"))
    trusting(web, lab, "# mine\n")
    cause = web.project().plan().unreachable["hub"]
    assert cause.code == "host_key_unknown" and "host key is not known" in cause
    assert not web.project(accept_new_host_keys=True).plan().unreachable
    assert not web.project().plan().unreachable
    assert (web.folder / "known_hosts").read_text() == "# mine\n"
    assert len((tmp_path / "home/known_hosts").read_text().splitlines()) == 2


def test_hashed_wildcard_and_revoked_lines_count_and_any_recorded_kind_will_do(web, lab):
    hub, edge = lab.hosts[:2]
    trusting(web, lab, f"{hub.ipv4} {hub.keys['ecdsa']}\n")
    run("ssh-keygen", "-H", "-f", web.folder / "known_hosts")
    lines = f"@cert-authority * {hub.keys['ed25519']}\nnonsense\n{(web.folder / 'known_hosts').read_text()}"
    lines += f"198.*,!{hub.ipv4} {edge.keys['ed25519']}\n"
    assert not trusting(web, lab, lines).project().plan().unreachable
    unreachable = trusting(web, lab, f"{lines}@revoked * {edge.keys['ed25519']}\n").project().plan().unreachable
    assert list(unreachable) == ["edge"] and unreachable["edge"].code == "host_key_revoked"


def test_a_refused_login_says_which_keys_were_tried(web, lab):
    make_key(web.folder / "locked", passphrase="secret")
    make_key(web.folder / "stranger")
    web.write("config", lab.ssh_config(identity=web.folder / "stranger", extra=f'IdentityFile "{web.folder}/locked"'))
    cause = web.project().plan().unreachable["hub"]
    assert cause.code == "login_refused"
    assert "refused the login" in cause and "stranger" in cause and "ssh-add" in cause


def test_a_key_in_the_agent_and_a_jump_host_work(web, lab, monkeypatch):
    address = lab.folder / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(address.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            run("ssh-add", lab.folder / "login")
            extra = f"IdentityAgent {address}\nHost host1\n  ProxyJump host2"
            web.write("config", lab.ssh_config(identity="/absent"))
            assert not web.project().plan().unreachable
            run(
                "ssh-keygen",
                "-p",
                "-a",
                "1",
                "-N",
                "locked",
                "-f",
                locked := shutil.copy(lab.folder / "login", web.folder),
            )
            shutil.copy(lab.folder / "login.pub", web.folder / "remote.pub")
            for identity in (locked, web.folder / "remote"):
                web.write("config", lab.ssh_config(identity=identity, extra="IdentitiesOnly yes"))
                assert not web.project().plan().unreachable
            monkeypatch.delenv("SSH_AUTH_SOCK")
            web.write("config", lab.ssh_config(identity="/absent", extra=extra))
            assert not web.project().plan().unreachable
            assert f"from {lab.hosts[2].ipv4}" in (lab.folder / "1/log").read_text()
        finally:
            agent.terminate()


@given(st.text("|1@!*?[]:,# \n=aZ+é", max_size=60), st.text("a[]:1.", max_size=8))
def test_any_known_hosts_text_can_be_read_and_hides_no_later_line(text, name):
    entries = host_keys.parse(f"{text}\n[pi]:2222 ssh-ed25519 AAAA\n", Path("known_hosts"))
    assert entries[-1].matches("[pi]:2222") and not entries[-1].matches("p")
    assert all(isinstance(entry.matches(name), bool) for entry in entries)
