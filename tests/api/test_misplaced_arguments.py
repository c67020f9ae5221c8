"""Command lines as users of ssh, scp and Ansible write them."""

import pytest

from orchestrator.errors import UsageError

INI = "# The lab\n[hub]\nnas ansible_host=127.0.0.1\n[edge]\npi ansible_host=127.0.0.2\n[other]\nprinter\n"


def test_a_second_argument_that_is_no_spec_gets_the_right_form(workspace):
    (workspace.with_web().folder / "here").mkdir()
    assert "`deploy ssh hub -- ls`" in workspace.cli("ssh", "hub", "ls", code=2).stderr
    assert "--out here" in workspace.cli("fetch", "notes.txt", "./here", code=2).stderr


@pytest.mark.parametrize(("name", "text"), [("hosts.ini", INI), ("hosts", INI), ("hosts.yml", "all: {hosts: {nas: }}")])
def test_an_inventory_in_the_specs_place_points_to_devices(workspace, name, text):
    workspace.write(name, text)
    done = workspace.cli("doctor", name, code=2)
    assert f"--devices {name}" in done.stderr


def test_an_inventorys_host_name_is_answered_with_its_device(workspace):
    project = workspace.with_web().project(devices=workspace.write("hosts.ini", INI))
    with pytest.raises(UsageError, match="'nas' is the inventory's name for the device hub"):
        project.ssh_command("nas")
    with pytest.raises(UsageError, match="no device or entity 'printer'"):
        project.ssh_command("printer")


def test_a_shell_reads_a_single_argument_of_ssh(workspace):
    assert workspace.with_web().cli("ssh", "hub", "--", "echo a b | wc -w").stdout.strip() == "2"
