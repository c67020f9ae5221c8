"""The logins that Fabric cannot make, and that OpenSSH carries."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.events import Events
from orchestrator.fleet.ssh import dialogue
from orchestrator.project import Project
from testbed.hosts import PASSWORD, make_key, run
from tests.conftest import unavailable
from tests.support.terminal import AtTerminal
from tests.support.workspace import ROOT, fetch, is_running, wait_until

GO_LIBRARIES = Path("/usr/share/gocode")
ONLY_PASSWORDS = ("PasswordAuthentication yes", "PubkeyAuthentication no")


class User(Events):
    """Answers each question with the next answer of the first word that it holds."""

    def __init__(self, **answers):
        self.answers, self.asked, self.told = answers, [], []

    def can_ask(self):
        return True

    def ask(self, question, is_secret):
        self.asked.append(question)
        return next(answers.pop(0) for word, answers in self.answers.items() if word in question)

    def step(self, text):
        self.told.append(text)


def unreachable(web, config, user=None):
    web.write("config", config)
    return Project(web.path, events=user or Events()).status().unreachable


@pytest.fixture
def netcat():
    unavailable(None if shutil.which("nc.openbsd") else "a ProxyCommand needs the netcat-openbsd package")
    return "nc.openbsd"


@pytest.fixture
def ssh_processes(web, monkeypatch):
    """Gives the ids of the `ssh` processes that have been started to log in."""
    script = f'#!/bin/sh\n[ "$1" = -G ] || echo $$ >> "$0.ids"\nexec {shutil.which("ssh")} "$@"\n'
    web.write("bin/ssh", script).chmod(0o700)
    ids = web.write("bin/ssh.ids", "")
    monkeypatch.setenv("PATH", f"{ids.parent}:{os.environ['PATH']}")
    return lambda: list(map(int, ids.read_text().split()))


@pytest.fixture(scope="session")
def go_program(request, tmp_path_factory):
    has_go = shutil.which("go") and (GO_LIBRARIES / "src/golang.org/x/crypto").exists()
    unavailable(None if has_go else "Go's SSH server needs the golang-go and golang-golang-x-crypto-dev packages")
    program = tmp_path_factory.mktemp("go") / "sshd"
    settings = ["GO111MODULE=off", f"GOPATH={GO_LIBRARIES}", f"GOCACHE={request.config.cache.mkdir('go')}"]
    run("env", *settings, "go", "build", "-o", program, ROOT / "tests/support/go_sshd/main.go")
    return program


class GoServer:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def config(self, user, *keys):
        lines = ["HostName 127.0.0.1", f"Port {self.port}", f"User {user}", f"UserKnownHostsFile {self.folder}/known"]
        return "\n".join([*lines, *(f"IdentityFile {self.folder / key}" for key in keys or ["absent"])])

    def answers(self):
        return (self.folder / "output").read_text().splitlines()[1:]


@pytest.fixture
def go(go_program, workspace, tmp_path):
    """Both devices of the workspace are on Go's server."""
    workspace.with_web().spec |= {"devices": {"hub": {"ssh": "a"}, "edge": {"ssh": "b"}}, "ssh_config": "config"}
    workspace.save()
    host_key, output = make_key(tmp_path / "host_key"), tmp_path / "output"
    make_key(tmp_path / "login"), make_key(tmp_path / "stranger")
    with output.open("w") as file, subprocess.Popen([go_program], cwd=tmp_path, stdout=file) as server:
        try:
            wait_until(output.read_text)
            port = int(output.read_text())
            (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {host_key}\n")
            yield GoServer(tmp_path, port)
        finally:
            workspace.write("config", "ProxyCommand false")
            server.terminate()


def test_the_plain_login_starts_no_process(web, lab, ssh_processes):
    assert not unreachable(web, lab.ssh_config()) and ssh_processes() == []


@pytest.mark.parametrize("passphrase", ["", "two words"])
def test_a_key_in_pkcs8_works(web, lab, passphrase):
    key = web.folder / "pkcs8"
    run("ssh-keygen", "-q", "-t", "ecdsa", "-m", "PKCS8", "-N", passphrase, "-f", key)
    user = User(Passphrase=[passphrase])
    authorized = shutil.copy(f"{key}.pub", lab.folder / "pkcs8.pub")
    with lab.second_sshd(lab.hosts[0], f"AuthorizedKeysFile {authorized}"):
        assert "hub" not in unreachable(web, lab.ssh_config(identity=key, extra="Port 2222"), user)
    assert "PRIVATE KEY" in key.read_text() and "OPENSSH" not in key.read_text() and len(user.asked) == bool(passphrase)


def test_a_server_with_no_cipher_of_paramikos_works_and_is_then_spared_the_attempt(web, lab):
    hub = lab.hosts[0]
    known = web.write("known", f"[{hub.ipv4}]:2222 {hub.keys['ed25519']}\n")
    before = hub.log.count("no matching cipher")
    with lab.second_sshd(hub, "Ciphers chacha20-poly1305@openssh.com"):
        for _ in range(2):
            assert "hub" not in unreachable(web, lab.ssh_config(known, extra="Port 2222"))
    assert hub.log.count("no matching cipher") == before + 1


def test_a_cluster_comes_up_through_a_passed_descriptor_and_no_ssh_is_left(web, lab, netcat, ssh_processes):
    script = lab.hosts[1].home / ".bashrc"
    web.write("config", lab.ssh_config(extra=f"ProxyCommand {netcat} -F %h %p\nProxyUseFdpass yes"))
    try:
        script.write_text("head -c 100000 /dev/zero >&2")  # more than a terminal holds
        web.project().up()
        assert fetch(web.entities()["r2"], "bundle.bin") == "first"
        script.write_text("PATH=/nowhere")
        cause = web.project().plan().unreachable["edge"]
        assert cause.code == "no_python" and "not found" in cause and "debug" not in cause
    finally:
        script.unlink()
    assert ssh_processes() and not any(map(is_running, ssh_processes()))


def test_known_hosts_command_and_revoked_host_keys_count(web, lab):
    hub, edge, _ = lab.hosts
    listing = web.write("listing", f"{hub.ipv4} {hub.keys['ed25519']}\n{edge.ipv4} {hub.keys['ed25519']}\n")
    extra = f'KnownHostsCommand /bin/cat "{listing}"\nStrictHostKeyChecking no'
    found = unreachable(web, lab.ssh_config("/dev/null", extra=extra))
    assert {name: cause.code for name, cause in found.items()} == {"edge": "host_key_changed"}
    found = unreachable(web, lab.ssh_config(extra=f"RevokedHostKeys {lab.folder}/0/ed25519.pub"))
    assert {name: cause.code for name, cause in found.items()} == {"hub": "host_key_revoked"}


def test_a_recorded_key_of_another_kind_is_a_change_and_no_new_key(web, lab):
    known = web.write("known", f"{lab.hosts[0].ipv4} {make_key(web.folder / 'old', 'rsa')}\n")
    found = unreachable(web, lab.ssh_config(known, extra="Host host0\n StrictHostKeyChecking no"))
    assert found["hub"].code == "host_key_changed"


@pytest.mark.parametrize("asks", ["read -s -p 'Token: ' t </dev/tty", "printf 'Token: ' >/dev/tty; read t </dev/tty"])
def test_proxy_commands_ask_one_at_a_time_and_fail_at_once_without_a_terminal(web, lab, netcat, asks):
    proxy = web.write("proxy", f'{asks}\n[ "$t" = "t0ken $1" ] && exec {netcat} $1 22\n')
    found = unreachable(web, lab.ssh_config(extra=f'ProxyCommand bash "{proxy}" %h'))
    assert [cause.code for cause in found.values()] == ["login_refused"] * 2
    assert "got no answer to: Token:" in found["hub"] and "only at a terminal" in found["hub"]
    with AtTerminal(web, "status") as terminal:
        for number in (1, 2):
            question = terminal.expect("asks: Token:").shown.splitlines()[-1]
            assert terminal.shown.count("Token") == number
            terminal.type(f"t0ken {question.split()[0]}")
        assert terminal.finish() == 0, terminal.shown
    assert ("t0ken" in terminal.shown) == ("-s" not in asks)


def test_what_a_failing_proxy_command_says_is_the_cause(web, lab):
    cause = unreachable(web, lab.ssh_config(extra="ProxyCommand sh -c 'echo your session has expired >&2'"))["hub"]
    assert cause.code == "unreachable" and "your session has expired" in cause


@pytest.mark.parametrize("way", ["ProxyJump host2", 'ProxyCommand ssh -F "{config}" -W %h:%p host2'])
def test_a_jump_hosts_password_is_asked_for_once_and_never_sent_to_a_device(web, lab, way, ssh_processes):
    hub, _, jump = lab.hosts
    extra = f"Host host0 host2\n Port 2222\nHost host0 host1\n {way.format(config=web.folder / 'config')}"
    user = User(**{jump.ipv4: ["wrong", PASSWORD], hub.ipv4: [PASSWORD]})
    before = jump.log.count("Failed password")
    with lab.second_sshd(jump, *ONLY_PASSWORDS), lab.second_sshd(hub, *ONLY_PASSWORDS):
        assert not unreachable(web, lab.ssh_config(extra=extra), user)
    assert [jump.ipv4 in question for question in user.asked] == [True, True, False]
    assert jump.log.count("Failed password") == before + 1
    wait_until(lambda: not any(map(is_running, ssh_processes())))


def test_a_jump_host_that_cannot_connect_is_named(web, lab):
    cause = unreachable(web, lab.ssh_config(extra="Host host1\n ProxyJump host2\n Port 9"))["edge"]
    assert cause.code == "unreachable" and "its jump host cannot connect to it" in cause


def test_gos_server_takes_the_second_key_and_no_key_at_all(workspace, go):
    assert not unreachable(workspace, go.config("key", "stranger", "login"))
    assert not unreachable(workspace, go.config("anyone"))
    assert not unreachable(workspace, go.config("anyone", "stranger") + "\nBatchMode yes")
    assert unreachable(workspace, go.config("key", "stranger"))["hub"].code == "login_refused"


def test_what_a_waiting_server_says_is_shown(workspace, go, monkeypatch):
    monkeypatch.setattr(dialogue, "_NOTICE_SECONDS", 0.3)

    class Approving(User):
        def step(self, text):
            if "visit the page approve" in text:
                (go.folder / "approved").touch()

    assert not unreachable(workspace, go.config("browser", "login"), Approving())


def test_a_password_is_used_again_and_a_code_is_not(workspace, go):
    user = User(Password=["wrong", "sesame"], code=["123"] * 3)
    assert not unreachable(workspace, go.config("code"), user)
    assert go.answers() == ["[wrong 123]", "[sesame 123]", "[sesame 123]"]


def test_a_server_that_words_its_prompt_like_a_keys_does_not_get_the_passphrase(workspace, go):
    run("ssh-keygen", "-p", "-a", "1", "-N", "private", "-f", go.folder / "login")
    user = User(asks=["123"], Passphrase=["private"], Password=["sesame"])
    workspace.write("config", f"Host a\n User key\nHost *\n{go.config('impostor', 'login')}")
    project = Project(workspace.path, events=user)
    assert not project.status(only=["hub"]).unreachable and not project.status().unreachable
    assert go.answers() == ["[sesame 123]"]
