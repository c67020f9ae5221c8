"""Homes as people have them. `doctor` and `up` name what one lacks, and `down` works all the same."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from orchestrator.errors import DeployError
from testbed.hosts import UID, run
from tests.conftest import unavailable
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import DEPLOY, WEB_PLAYBOOK, is_running, wait_until


@pytest.fixture
def disk(workspace, tmp_path):
    """Gives `edge` a home on a small disk of its own, and mounts that again with other options."""
    unavailable((sys.platform != "linux" or os.geteuid()) and "a small disk needs root on Linux")
    (folder := tmp_path / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64M,nr_inodes=1000", "small", folder)
    workspace.with_web().spec["devices"]["edge"] = {"home": str(folder / "deploy")}
    workspace.save()

    def remount(options):
        run("mount", "-o", f"remount,{options}", folder)

    remount.folder = folder
    yield remount
    try:
        remount("bind,rw,exec,symfollow")
        workspace.clean_up()
    finally:
        run("umount", "--lazy", folder)


def complaints(workspace, result="failed"):
    return [each for each in workspace.project().doctor().findings if each.result == result and each.device != "(here)"]


def with_program(workspace):
    workspace.write("bundle.bin", "#!/bin/sh\n").chmod(0o755)


@pytest.mark.parametrize(
    ("options", "check", "said"),
    [
        ("bind,ro", "home", "is on a read-only file system"),
        ("bind,noexec", "home", "cannot run programs or compiled packages: it is mounted noexec"),
        ("bind,nosymfollow", "home", "cannot hold symbolic links"),
        ("size=1M", "disk", "1.0 MB free"),
        ("nr_inodes=50", "disk", "has run out of inodes"),
    ],
)
def test_doctor_names_what_a_mount_lacks_and_leaves_nothing_there(workspace, disk, options, check, said):
    with_program(workspace)
    disk(options)
    [failure] = complaints(workspace)
    assert (failure.device, failure.check) == ("edge", check) and said in failure.found and failure.fix and failure.code
    assert not list(disk.folder.iterdir())


def test_noexec_only_warns_where_nothing_has_to_run_from_the_home(workspace, disk):
    disk("bind,noexec")
    assert not complaints(workspace) and "noexec" in complaints(workspace, "warning")[0].found
    workspace.project().up()


def test_up_refuses_a_read_only_or_noexec_home_by_name_before_it_sends_packages(workspace, disk, tmp_path, monkeypatch):
    disk("bind,ro")
    with pytest.raises(DeployError, match=r"(?s)can take its part.*edge: \S+ is on a read-only file system") as raised:
        workspace.project().up()
    assert raised.value.code == "refused"

    disk("bind,rw,noexec")
    make_wheel(tmp_path / "links", "greeting", code="")
    use_only(monkeypatch, tmp_path / "links")
    with_program(workspace)
    workspace.write("web.yaml", WEB_PLAYBOOK | {"requirements": ["greeting==1.0"]})
    with pytest.raises(DeployError, match=r"(?s)nothing was changed.*mounted noexec"):
        workspace.project().up()
    assert not (disk.folder / "deploy/environments").exists()


def test_down_stops_the_entities_on_a_disk_that_has_turned_read_only(workspace, disk):
    workspace.project().up()
    processes = workspace.processes()
    run("mount", "--bind", "--read-only", disk.folder, disk.folder)  # it is too busy to be mounted again
    try:
        error = workspace.cli("down", "--purge", code=1).stderr
        assert "all entities are stopped, but the files on edge were not removed" in error and "read-only" in error
        assert not any(is_running(each.pid) for each in processes)
        assert "stay on record" in workspace.cli("down").stderr
    finally:
        run("umount", "--lazy", disk.folder)
    assert workspace.project().down(purge=True).purged


@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_a_running_device_can_leave_a_home_that_cannot_be_written(workspace, disk, trouble):
    workspace.project().up()
    old = workspace.pids()["r2"]
    with contextlib.ExitStack() as mended:
        if trouble == "full":
            subprocess.run(["dd", "if=/dev/zero", f"of={disk.folder}/filler", "bs=4k"], capture_output=True)
        else:
            run("mount", "--bind", "--read-only", disk.folder, disk.folder)
            mended.callback(run, "umount", "--lazy", disk.folder)
        workspace.spec["devices"]["edge"] = {}
        workspace.save().project().up()
        assert not is_running(old) and workspace.entities()["r2"].state == "ready" and workspace.changes() == {}


def with_failing_calls(workspace, calls, error):
    """The kernel gives `edge`'s agent this error, as it does on a file system that lacks something."""
    unavailable(not shutil.which("strace") and "failing a system call needs strace")
    command = f"strace --daemonize -qq -o /dev/null -e trace={calls} -e inject={calls}:error={error} {sys.executable}"
    (python := workspace.with_web().write("python", f'#!/bin/sh\nexec {command} "$@"\n')).chmod(0o755)
    workspace.spec["devices"]["edge"] = {"python": str(python)}
    return workspace.save()


@pytest.mark.parametrize(
    ("calls", "error", "said"),
    [
        ("flock", "ENOLCK", "cannot lock files: No locks available"),
        ("/^symlink", "EPERM", "cannot hold symbolic links"),
        ("/^link", "EPERM", "cannot hold hard links"),
        ("fsync", "EDQUOT", "disk quota"),
        ("fallocate", "EDQUOT", "disk quota"),
    ],
)
def test_doctor_names_what_a_file_server_refuses(workspace, calls, error, said):
    [failure] = complaints(with_failing_calls(workspace, calls, error))
    assert failure.device == "edge" and said in failure.found and "another `home`" in failure.fix


@pytest.mark.parametrize(
    ("calls", "error", "said"), [("flock", "ENOLCK", "cannot lock files"), ("/^symlink", "EPERM", "symbolic links")]
)
def test_up_names_it_too(workspace, calls, error, said):
    with pytest.raises(DeployError, match=f"edge: .*{said}"):
        with_failing_calls(workspace, calls, error).project().up()


def test_doctor_finds_a_folder_that_sudo_left_and_a_file_in_the_way(web, lab):
    homes = [host.home / web.spec["name"] for host in lab.hosts[:2]]
    homes[0].touch()
    (homes[1] / "environments").mkdir(parents=True)
    os.chown(homes[1], UID, UID)
    for device in web.spec["devices"].values():
        device["home"] = f"~/{web.spec['name']}"
    assert [each.found for each in complaints(web.save())] == [
        f"/home/{web.spec['name']} is a file, where a folder is needed",
        f"/home/{web.spec['name']}/environments is not writable by the login",
    ]


def test_doctor_tries_the_folders_outside_the_home_too(workspace, disk, monkeypatch):
    read_only = "for d in /tmp /var/tmp /; do mount --rbind $d $d && mount -o remount,bind,ro $d; done"
    inside = f'{read_only}; cd /proc; unset TMPDIR; exec {sys.executable} "$@"'
    script = workspace.write("python", f'#!/bin/sh\nexec unshare --mount sh -c {shlex.quote(inside)} sh "$@"\n')
    script.chmod(0o755)
    workspace.spec["devices"]["edge"]["python"] = str(script)
    workspace.save().write("web.yaml", WEB_PLAYBOOK | {"when_ready": {"command": ["true"]}})
    workspace.spec["main_server"]["device"] = "edge"
    [failure] = complaints(workspace.save())
    assert "cannot make a temporary file" in failure.found and "TMPDIR" in failure.fix

    monkeypatch.setenv("DEPLOY_CACHE", str(script / "cache"))
    [here] = [each for each in workspace.project().doctor().findings if each.check == "files"]
    assert (here.result, here.found) == ("failed", f"{script} is a file, where a folder is needed")


def test_doctor_tries_systemds_folder_for_autostart(web, lab):
    folder = lab.hosts[1].home / ".config"
    shutil.rmtree(folder, ignore_errors=True)  # A login with fish has made one.
    folder.mkdir()
    try:
        found = {each.device: each.found for each in complaints(web.save(web.spec | {"autostart": True}))}
    finally:
        folder.rmdir()
    assert found["edge"] == "/home/.config is not writable by the login"


@pytest.fixture(scope="module")
def latin1(lab):
    """The variables that select a real Latin-1 locale."""
    unavailable(not os.path.exists("/usr/share/i18n/locales/de_DE") and "a Latin-1 locale needs the locales package")
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", lab.folder / "de_DE.ISO-8859-1")
    variables = {"LOCPATH": str(lab.folder), "LC_ALL": "de_DE.ISO-8859-1"}
    asked = [sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())"]
    assert subprocess.check_output(asked, env=variables, text=True).strip() == "iso8859-1"
    return variables


TEXT = "größe 日本"
READER = f"import os, sys, time; print(os.environ['X'], sys.argv[1], open({TEXT + '.txt'!a}).read()); time.sleep(600)"


def test_a_latin_1_login_takes_any_file_name_value_and_argument(web, lab, latin1):
    reader = {"command": ["{{ python }}", "-c", READER, TEXT], "env": {"X": TEXT}, "ready": "running"}
    web.write(f"{TEXT}.txt", TEXT)
    web.write("web.yaml", {"files": [f"{TEXT}.txt"], "entities": WEB_PLAYBOOK["entities"] | {"api_server": reader}})
    web.write("config", lab.ssh_config(extra="Host host0\n  Port 2222"))
    web.spec["devices"]["hub"]["home"] = f"~/{TEXT}"
    with lab.second_sshd(lab.hosts[0], "SetEnv " + " ".join(f"{name}={value}" for name, value in latin1.items())):
        assert web.save().project().doctor().ok
        web.project().up()
        wait_until(lambda: f"{TEXT} {TEXT} {TEXT}" in [line.text for line in web.project().logs()])
        assert web.changes() == {} and (lab.hosts[0].home / TEXT).exists()
        web.project().down(purge=True)


def test_doctor_tells_an_operator_under_latin_1_why_a_file_is_not_found(workspace, latin1):
    def doctor(**variables):
        env = os.environ | latin1 | variables
        done = subprocess.run([*DEPLOY, "doctor", "--json"], cwd=workspace.folder, env=env, capture_output=True)
        return {each["check"]: each for each in json.loads(done.stdout)["checks"] if each["result"] != "ok"}

    workspace.with_web(WEB_PLAYBOOK | {"files": [f"{TEXT}.txt"]}).write(f"{TEXT}.txt", TEXT)
    found = doctor()
    assert "there is no file" in found["spec"]["found"] and "PYTHONUTF8=1" in found["locale"]["fix"]
    assert not doctor(PYTHONUTF8="1").keys() & {"spec", "locale"}
