"""What the first release stored, unpacked as it lay."""

import tarfile

from tests.support.workspace import ROOT, Workspace

PORTS = "32100-32700"
FINISHED, INTERRUPTED = "20270102-165801-c305", "20270102-165826-94c1"


def unpack(archive, folder):
    with tarfile.open(ROOT / "tests/fixtures" / archive) as stored:
        stored.extractall(folder, filter="tar")


def stored_project(folder, monkeypatch):
    """Its device has only files left, as after a reboot."""
    workspace = Workspace(folder / "project")
    unpack("format1.tar.xz", folder)
    monkeypatch.setenv("DEPLOY_HOME", str(folder / "home"))
    monkeypatch.setenv("DEPLOY_LOCAL_PORTS", PORTS)
    workspace.spec = {"name": "stored"}
    return workspace
