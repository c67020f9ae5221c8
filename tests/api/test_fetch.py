"""`fetch`."""

import os
import random
import signal
import tracemalloc

import pytest

from orchestrator.events import Events
from orchestrator.fleet.inspect import download
from testbed.hosts import UID
from tests.support.workspace import wait_until


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Listener(Events):
    def __init__(self, on_transfer=lambda: None):
        self.warnings = []
        self.on_transfer = on_transfer

    def warning(self, text):
        self.warnings.append(text)

    def transferred(self, label, done, total):
        self.on_transfer()


@pytest.fixture
def there(workspace, tmp_path):
    """A folder that the simulated devices can read."""
    workspace.with_web()
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def test_a_folder_comes_from_each_device_and_one_failure_hides_nothing(web, lab):
    names = ["a b $c é😀", "-rf", "line\nbreak", os.fsdecode(b"latin\xe9"), "n" * 255, "deep/er/file"]
    top = web.spec["name"]
    for host in lab.hosts[:2]:
        (host.home / top / "deep/er").mkdir(parents=True)
        (host.home / top / "empty").mkdir()
        for name in names:
            (host.home / top / name).write_text(host.alias)
        os.chown(host.home / top / "-rf", UID, UID)
        (host.home / top / "-rf").chmod(0o700)
    (lab.hosts[1].home / top / "locked").touch(0o600)
    web.spec["devices"] |= {"bare": {"ssh": "host2"}, "gone": {"ssh": "127.0.0.1:1"}}

    found = web.save().json("fetch", f"~/{top}/", code=1)
    out = web.folder / "fetched"
    assert sorted(path.name for path in out.iterdir()) == ["edge", "hub"]
    assert tree(out / "hub" / top) == dict.fromkeys(names, b"host0") and (out / "hub" / top / "empty").is_dir()
    assert tree(out / "edge" / top) == dict.fromkeys(names, b"host1")
    assert (out / "hub" / top / "-rf").stat().st_mode & 0o777 == 0o700
    errors = {each["device"]: each["error"] for each in found["devices"]}
    assert errors["hub"] is None and "locked (Permission denied)" in errors["edge"] and errors["gone"]
    assert f"cannot read /home/{top}: No such file" in errors["bare"]
    done = web.cli("fetch", f"{top}/deep/er/file", "--only", "hub", "--out", "one")
    assert done.stdout == "hub: 1 file, 5 B, in one/hub\n" and tree(web.folder / "one") == {"hub/file": b"host0"}


def test_a_file_here_is_replaced_only_on_request(workspace, there):
    (there / "a").write_text("first")
    (there / "nothing").touch()
    project, out = workspace.project(), workspace.folder / "out"
    assert project.fetch(there, out).ok
    (out / "hub/logs/a").write_text("mine!")
    (there / "b").write_text("new")

    again = project.fetch(there, out)
    assert {name: cause.code for name, cause in again.errors.items()} == {"hub": "already_exists"}
    assert tree(out / "hub/logs") == {"a": b"mine!", "nothing": b""} and tree(out / "edge/logs") == tree(there)
    assert project.fetch(there, out, force=True).ok and tree(out / "hub/logs") == tree(there)


@pytest.mark.parametrize(("link", "target"), [("hub", ""), ("hub/logs", ""), ("hub/logs/a", "a")])
def test_no_link_here_leads_a_file_out_of_the_folder(workspace, there, tmp_path, link, target):
    (there / "a").write_text("theirs")
    (tmp_path / "mine").mkdir()
    path = workspace.folder / "out" / link
    path.parent.mkdir(parents=True)
    path.symlink_to(tmp_path / "mine" / target)
    fetched = workspace.project().fetch(there, workspace.folder / "out", only=["hub"], force=True)
    assert "leads out of" in fetched.errors["hub"] and list((tmp_path / "mine").iterdir()) == []


def test_links_and_special_files_there_become_plain_files_or_warnings(workspace, there):
    (there / "epoch9").write_text("weights")
    (there / "latest").symlink_to("epoch9")
    (there / "circle").symlink_to(".")
    (there / "broken").symlink_to("absent")
    os.mkfifo(there / "pipe")
    listener, out = Listener(), workspace.folder / "out"
    assert workspace.project(events=listener).fetch(there, out, only=["hub"]).ok
    assert tree(out / "hub/logs") == {"epoch9": b"weights", "latest": b"weights"}
    assert not any(path.is_symlink() for path in out.rglob("*"))
    assert [text.split()[1] for text in listener.warnings] == ["logs/broken", "logs/circle", "logs/pipe"]


def test_a_large_file_takes_little_memory(workspace, there):
    content = random.Random(0).randbytes((1 << 20) + 1) * 64
    (there / "big").write_bytes(content)
    project = workspace.project()
    project.fetch(there / "absent")  # so that importing is not counted
    tracemalloc.start()
    fetched = project.fetch(there / "big", workspace.folder / "out", only=["hub"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fetched.files["hub"][0].read_bytes() == content and peak < len(content) / 4


def test_a_file_that_grows_is_copied_and_one_that_is_written_again_or_removed_is_not(workspace, there, monkeypatch):
    monkeypatch.setattr(download, "BATCH_BYTES", 4)
    for name in ("checkpoint", "log", "temporary"):
        (there / name).write_text("0123456789")

    def go_on_working():
        (there / "checkpoint").write_text("abcdefghij")
        (there / "temporary").unlink(missing_ok=True)
        with (there / "log").open("a") as log:
            log.write("more")

    out = workspace.folder / "out"
    fetched = workspace.project(events=Listener(go_on_working)).fetch(there, out, only=["hub"])
    assert tree(out) == {"hub/logs/log": b"0123456789"}
    assert "checkpoint (it changed" in fetched.errors["hub"] and "temporary (No such file" in fetched.errors["hub"]


def test_ctrl_c_leaves_no_part_of_a_file(workspace, there):
    with (there / "huge").open("wb") as file:
        file.truncate(1 << 36)
    with workspace.start("fetch", str(there), "--only", "hub") as process:
        wait_until(lambda: any(workspace.folder.glob("fetched/hub/logs/.*")))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and tree(workspace.folder / "fetched") == {}
    (there / "huge").unlink()


@pytest.mark.skipif(not os.path.exists("/proc/cpuinfo"), reason="only Linux has such files")
def test_a_file_that_the_kernel_makes_up_is_not_fetched_as_an_empty_one(workspace, there):
    (there / "empty").touch()
    (there / "cpuinfo").symlink_to("/proc/cpuinfo")
    fetched = workspace.project().fetch(str(there), workspace.folder / "out", only=["hub"])
    assert "deploy exec -- cat" in fetched.errors["hub"]
    assert tree(workspace.folder / "out") == {"hub/logs/empty": b""}
