"""If `ssh device` works, so does deploy."""

import contextlib
import shutil
import subprocess

import pytest

from orchestrator.fleet.ssh import config as ssh_config
from testbed.hosts import PASSWORD, Lab, make_key, run
from tests.support.terminal import AtTerminal
from tests.support.workspace import fetch, wait_until


def reaches(web, config):
    """The causes for the devices that it does not."""
    web.write("config", config)
    return web.project().status().unreachable


@contextlib.contextmanager
def on_port_2222(web, lab, *settings):
    with lab.second_sshd(lab.hosts[0], *settings), lab.second_sshd(lab.hosts[1], *settings):
        yield "Port 2222"


def sign(folder, key, *options):
    run("ssh-keygen", "-q", "-s", folder / "ca", "-I", "test", *options, f"{key}.pub")
    return f"{key}-cert.pub"


def test_include_match_and_proxy_command_mean_what_they_mean_to_openssh(web, lab):
    hub, edge, jump = lab.hosts
    proxy = f'ssh -F "{lab.folder}/ssh_config" -W %h:%p {jump.alias}'
    included = web.write(
        "more", f"Host a\n HostName {hub.ipv4}\nMatch originalhost b exec true\n ProxyCommand {proxy}\n"
    )
    web.spec["devices"] = {"hub": {"ssh": "a"}, "edge": {"ssh": "b"}}
    extra, before = f'Include "{included}"\nHost b\n HostName {edge.ipv4}\n Port 22 # usual', edge.log.count(jump.ipv4)
    assert not reaches(web.save(), lab.ssh_config(extra=extra)) and edge.log.count(jump.ipv4) > before


def test_thirty_devices_share_one_login_to_a_stock_bastion(workspace, lab):
    with Lab(hosts=31) as many:
        bastion, aliases = many.hosts[30], [host.alias for host in many.hosts[:30]]
        workspace.with_web({"per_device": {"command": ["sleep", "600"], "ready": "running"}})
        workspace.write("config", many.ssh_config(extra="Host host* !host30\n ProxyJump host30"))
        spec = {key: workspace.spec[key] for key in ("name", "playbook")} | {"ssh_config": "config"}
        workspace.save(spec | {"devices": {"pi": {"count": 30, "ssh": aliases}}}).project().up()
        assert bastion.log.count("Accepted") == 1 and "drop connection" not in bastion.log
        assert all(host.log.count(f"for pi from {bastion.ipv4}") == 1 for host in many.hosts[:30])
        assert len(workspace.project().down().stopped) == 30


def test_jump_hosts_chain_and_their_keys_are_checked_alike(web, lab):
    hub, edge, jump = lab.hosts
    extra, before = "Host host1\n ProxyJump host2,pi@host0:22", edge.log.count(f"from {hub.ipv4}")
    assert not reaches(web, lab.ssh_config(extra=extra)) and edge.log.count(f"from {hub.ipv4}") > before
    known = web.write("known", "".join(f"{x.ipv4} {(hub if x is jump else x).keys['ed25519']}\n" for x in lab.hosts))
    assert f"{jump.ipv4}: its host key has changed" in reaches(web, lab.ssh_config(known, extra=extra))["edge"]
    assert (
        "loop"
        in reaches(web, lab.ssh_config(extra="Host host0\n ProxyJump host1\nHost host1\n ProxyJump host0"))["hub"]
    )


def test_a_shared_openssh_connection_is_used(web, lab):
    shared = f"ControlPath {lab.folder}/master-%h"
    command = ["ssh", "-F", lab.folder / "ssh_config", "-o", shared, "-M", "-N", "host0"]
    with subprocess.Popen(command) as master:
        try:
            wait_until(lambda: list(lab.folder.glob("master-*")))
            assert list(reaches(web, lab.ssh_config(identity="/absent", extra=shared))) == ["edge"]
        finally:
            master.terminate()


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_user_certificate_works_beside_its_key_by_name_and_in_the_agent(web, lab, kind):
    make_key(lab.folder / f"ca-{kind}"), make_key(key := web.folder / "me", kind)
    shutil.copy(lab.folder / f"ca-{kind}", web.folder / "ca")
    address = lab.folder / f"agent-{kind}"
    with (
        on_port_2222(web, lab, f"TrustedUserCAKeys {lab.folder}/ca-{kind}.pub") as port,
        subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent,
    ):
        try:
            assert len(reaches(web, lab.ssh_config(identity=key, extra=port))) == 2
            certificate = sign(web.folder, key, "-n", "pi")
            assert not reaches(web, lab.ssh_config(identity=key, extra=port))
            run("env", f"SSH_AUTH_SOCK={address}", "ssh-add", key)
            assert not reaches(web, lab.ssh_config(identity="/absent", extra=f"{port}\nIdentityAgent {address}"))
            moved = shutil.move(certificate, web.folder / "badge")
            assert not reaches(web, lab.ssh_config(identity=key, extra=f'{port}\nCertificateFile "{moved}"'))
        finally:
            agent.terminate()


@pytest.mark.parametrize(
    ("options", "line", "cause"),
    [
        ((), "", None),
        (("-n", "another"), "", "name is not a listed principal"),
        (("-V", "-2d:-1d"), "", "does not count: expired"),
        ((), "@revoked *", "revoked"),
    ],
)
def test_a_host_certificate_vouches_only_as_far_as_it_says(web, lab, options, line, cause):
    hub, authority = lab.hosts[0], make_key(web.folder / "ca")
    certificate = sign(web.folder, hub.home.parent / "ed25519", "-h", "-n", hub.ipv4, *options)
    known = web.write("known", f"@cert-authority [198.*]:2222 {authority}\n" + f"{line} {authority}\n" * bool(line))
    with lab.second_sshd(hub, f"HostCertificate {certificate}"):
        found = reaches(web, lab.ssh_config(known, extra="Port 2222")).get("hub")
    assert cause in found if cause else found is None


@pytest.mark.parametrize(
    "settings",
    [
        ["PasswordAuthentication yes", "PubkeyAuthentication no"],
        ["PasswordAuthentication yes", "AuthenticationMethods publickey,password"],
        ["KbdInteractiveAuthentication yes", "UsePAM yes", "PubkeyAuthentication no"],
    ],
)
def test_a_password_is_asked_for_once_and_kept_nowhere(web, lab, private_folders, settings):
    with on_port_2222(web, lab, *settings) as port:
        assert "only at a terminal" in reaches(web, lab.ssh_config(extra=port))["hub"]
        with AtTerminal(web, "up") as terminal:
            assert terminal.expect("Password for pi@").type(PASSWORD).finish() == 0, terminal.shown
    web.write("config", lab.ssh_config())
    web.project().down(forget=True)
    assert terminal.shown.count("Password") == 1 and "sesame" not in terminal.shown
    folders = web.folder, private_folders / "known_hosts", lab.hosts[0].slot(web.spec["name"], "hub")
    assert not [x for folder in folders for x in folder.rglob("*") if x.is_file() and b"sesame" in x.read_bytes()]


def test_a_wrong_password_is_tried_on_one_device_only(web, lab):
    with on_port_2222(web, lab, "PasswordAuthentication yes", "PubkeyAuthentication no") as port:
        web.write("config", lab.ssh_config(extra=port))
        before = sum(host.log.count("Failed password") for host in lab.hosts)
        with AtTerminal(web, "status") as terminal:
            assert terminal.expect("Password").type("wrong").expect("refused").type("").finish() == 1
    assert sum(host.log.count("Failed password") for host in lab.hosts) == before + 1


def test_a_passphrase_is_asked_for_once_at_the_terminal_or_through_askpass(web, lab, monkeypatch):
    key = shutil.copy(lab.folder / "login", web.folder / "locked")
    run("ssh-keygen", "-p", "-a", "1", "-N", "two words", "-f", key)
    web.write("config", lab.ssh_config(identity=key))
    with AtTerminal(web, "status") as terminal:
        assert terminal.expect("Passphrase").type("wrong").expect("refused").type("two words").finish() == 0
    web.write("ask", '#!/bin/sh\necho >> "$0.count"; echo two words').chmod(0o700)
    monkeypatch.setenv("SSH_ASKPASS", str(web.folder / "ask")), monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    project = web.project()
    assert not project.status().unreachable and not project.plan().unreachable
    assert terminal.shown.count("Passphrase") == 2 and (web.folder / "ask.count").read_text() == "\n"


def test_unknown_host_keys_take_one_yes_unless_the_config_says_otherwise(web, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path))
    assert not reaches(web, lab.ssh_config("/dev/null", extra="StrictHostKeyChecking no"))
    web.write("config", lab.ssh_config("/dev/null", extra="StrictHostKeyChecking yes"))
    with AtTerminal(web, "status") as terminal:
        assert terminal.finish() == 1 and "yes/no" not in terminal.shown
    web.write("config", lab.ssh_config("/dev/null"))
    for answer, code in (("no", 1), ("yes", 0)):
        assert not (tmp_path / "known_hosts").exists()
        with AtTerminal(web, "status") as terminal:
            assert terminal.expect("(yes/no)").shown.count("SHA256:") == 2 and terminal.type(answer).finish() == code
    assert not web.project().status().unreachable


@pytest.mark.parametrize(
    ("user", "script", "text"),
    [
        ("pi", ".bashrc", r"printf 'no newline \377{'; (sleep 0.1; echo late; echo '{}') & cd /"),
        ("fish", ".config/fish/config.fish", "echo Welcome to fish"),
        ("tcsh", ".tcshrc", "echo Welcome to tcsh"),
    ],
)
def test_any_login_shell_and_what_it_prints_are_harmless(web, lab, user, script, text):
    path = lab.hosts[1].home / script
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    try:
        web.spec["devices"]["edge"]["user"] = user
        web.save().project().up()
        assert fetch(web.entities()["r2"], "bundle.bin") == "first" and list(web.project().logs("r2"))
        assert web.project().down().stopped["edge"] == ["r2"]
    finally:
        path.unlink()


def test_a_login_that_freezes_ends_at_its_deadline_and_the_others_go_on(web, lab, firewall, monkeypatch):
    monkeypatch.setattr(ssh_config, "LOGIN_SECONDS", 3)
    firewall(lab.hosts[1], "tcp dport 22 quota over 300 bytes drop")
    status = web.project().status()
    assert list(status.unreachable) == ["edge"] and "no answer while logging in" in status.unreachable["edge"]
    assert status.unreachable["edge"].code == "unreachable"


def test_a_device_behind_nat_has_three_addresses(web, lab, firewall):
    """The gateway forwards one port to SSH and another to the router, and does not turn traffic back inside."""
    hub, edge, gateway = lab.hosts
    forwards = f"tcp dport 2200 dnat to {hub.ipv4}:22; tcp dport 7447 dnat to {hub.ipv4}"
    firewall(gateway, f"ip saddr {hub.ipv4} drop")
    gateway.run("sysctl", "-w", "net.ipv4.ip_forward=1")
    chains = f"chain i {{ type nat hook prerouting priority -100; ip saddr {hub.ipv4} accept; {forwards}; }};"
    gateway.run(
        "nft", f"table ip nat {{ {chains} chain o {{ type nat hook postrouting priority 100; masquerade; }}; }}"
    )
    web.write("config", lab.ssh_config(extra=f"Host inside\n HostName {gateway.ipv4}\n HostKeyAlias {hub.ipv4}"))
    web.spec["devices"]["hub"] = {"ssh": "inside:2200", "ipv4": gateway.ipv4, "bind": hub.ipv4}
    web.spec["routers"]["r1"]["port"] = 7447
    web.save(web.spec | {"playbook": "native"}).project().up(timeout=10)
    assert gateway.ipv4 + ":7447" in edge.run("ss", "-tn") and web.project().doctor().ok
    web.project().down()
