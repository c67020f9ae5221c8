"""What `plan`, `up`, `doctor`, `status` and `logs` say when a device is not as the spec has it."""

import errno

import pytest

from orchestrator.datasets.private.problems import Mistake
from orchestrator.errors import DeployError
from orchestrator.spec.load import load_cluster
from tests.support.workspace import digits_spec, fetch, wait_until


def test_a_move_to_a_home_that_cannot_be_written_is_foreseen_and_explained(workspace):
    project = workspace.with_web().project()
    project.up()
    fetch(workspace.entities()["r2"], "bundle.bin")
    blocked = {"home": str(workspace.write("in the way", "") / "deploy")}
    workspace.spec["devices"]["edge"] = blocked
    workspace.save()
    try:
        failed = [each for each in project.doctor().findings if each.result == "failed"]
        assert any(each.device == "edge" and "is a file, where a folder is needed" in each.found for each in failed)
        rows = {each.state: each.detail for each in project.status().entities if each.name == "r2"}
        assert rows.keys() == {"stopped", "ready"} and "old place" in rows["ready"]
        wait_until(lambda: any("GET /bundle.bin" in line.text for line in project.logs(["r2"])))

        with pytest.raises(DeployError, match="pass --without edge"):
            project.up()
        workspace.spec["devices"] = {"hub": blocked, "edge": {}}
        with pytest.raises(DeployError, match=r"hub: .* is a file") as raised:
            workspace.save().project().up()
        assert "--without" not in str(raised.value)  # the main server is there
    finally:
        workspace.save(workspace.spec | {"devices": {"hub": {}, "edge": {}}})


def test_doctor_looks_for_a_sources_own_file(workspace):
    spec = digits_spec()
    spec["sources"]["s1"]["file"] = str(workspace.folder / "own.csv")
    project = workspace.with_digits(spec).project()

    def finding():
        [found] = [each for each in project.doctor(only=["s1"]).findings if each.check == "file of s1"]
        return found

    missing = finding()
    assert missing.result == "failed" and "No such file" in missing.found
    workspace.write("own.csv", "1,2\n")
    assert finding().result == "ok"


def test_a_missing_file_is_not_put_down_to_a_full_disk():
    assert "free space" not in Mistake.of(OSError(errno.ENOENT, ""), None).as_error(None, "log").fix
    assert "free space" in Mistake.of(OSError(errno.ENOSPC, ""), None).as_error(None, "log").fix


def test_doctor_blames_only_for_a_link_that_it_left_out(workspace):
    [link] = [each for each in workspace.with_web().project().doctor(only=["edge"]).findings if "to r1" in each.check]
    assert (link.found, link.fix) == ("not checked, as --only leaves out hub", "Add --only hub.")


def test_a_bad_python_is_to_be_corrected_in_the_file_that_gives_it(workspace):
    overlay = workspace.with_web().write("hosts.yaml", {"devices": {"edge": {"python": "/opt/nope/python"}}})
    [(_, cause)] = workspace.project(devices=overlay).plan().obstacles
    assert "hosts.yaml" in cause and "move it" not in cause


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("edge", ["hosts:4: ansible_python_interpreter: this replaces the spec's `python: /opt/python`"]),
        ("edge ansible_python_interpreter=/usr/bin/python3 deploy_user=pi deploy_dir=/srv", []),
        ("edge ansible_python_interpreter=auto deploy_hom=/srv", ["did you mean 'deploy_home'?"]),
    ],
)
def test_an_inventory_warns_of_what_it_replaces_and_of_a_misspelt_variable(workspace, line, said):
    workspace.with_web().spec["devices"]["edge"] = {"python": "/opt/python"}
    hosts = workspace.write("hosts", f"hub\n{line}\n[all:vars]\nansible_python_interpreter=/usr/bin/python3\n")
    notes = load_cluster(workspace.save().path, hosts).document.notes
    assert len(notes) == len(said) and all(words in note for words, note in zip(said, notes, strict=True))
