"""An Ansible inventory as the --devices file."""

import itertools
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.errors import SpecError
from orchestrator.spec.inventory.ini_format import read_ini
from orchestrator.spec.load import load_cluster
from tests.support.fast import examples
from tests.support.workspace import ROOT

INI = """\
# The lab
; of old
printer ansible_connection=local

[hub]  # one machine
nas.example:2200 ansible_user="ad"min  # since May

[pis]
pi[08:10:2].example
[jetsons]
jet[a:b] ansible_ssh_port=23 colour='light blue'

[edge:children]
pis
jetsons  # new

[all:vars]
ansible_user = root
[edge:vars]
ansible_user="pi"
ansible_port=2222
[jetsons:vars]
ansible_user=nvidia
"""
YAML = """\
all:
  vars: {ansible_user: root}
  hosts:
    printer: {ansible_connection: local}
  children:
    hub:
      hosts:
        nas.example:2200: {ansible_user: admin}
    edge:
      vars: {ansible_user: pi, ansible_port: 2222}
      children:
        pis:
          hosts:
            pi[08:10:2].example:
        jetsons:
jetsons:
  vars: {ansible_user: nvidia}
  hosts:
    jet[a:b]: {ansible_ssh_port: 23, colour: light blue}
"""
DESTINATIONS = {
    "hub": "admin@nas.example:2200",
    "edge1": "pi@pi08.example:2222",
    "edge2": "pi@pi10.example:2222",
    "edge3": "nvidia@jeta:23",
    "edge4": "nvidia@jetb:23",
}
REST = "\n[edge]\na\nb\n"
many_examples = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=examples(60))


@pytest.fixture
def load(workspace):
    """The spec has the device hub, and two of the counted device edge."""
    workspace.with_digits()

    def load(text, name="hosts"):
        cluster = load_cluster(workspace.path, workspace.write(name, text))
        cluster.raise_device_problems()
        return cluster

    return load


def destinations(cluster):
    return {name: device.ssh for name, device in cluster.devices.items()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hosts.ini", INI),
        ("hosts", INI.replace("\n", "\r\n").encode("utf-8-sig")),
        ("hosts.txt", INI.encode("utf-16")),
        ("hosts", INI.replace("lab", "café").encode("latin-1")),
        ("hosts.yml", YAML),
        ("hosts", YAML),
    ],
    ids=range(6),
)
def test_groups_ranges_ports_and_variables_become_devices(load, name, text):
    cluster = load(text, name)
    assert destinations(cluster) == DESTINATIONS and not cluster.problems
    assert [entity.device for entity in cluster.entities.values() if entity.workers] == list(DESTINATIONS)[1:]


def test_the_example_in_the_docs_gives_what_they_say(load):
    [text] = re.findall(r"(?s)```ini\n(.*?)```", (ROOT / "docs/inventory.md").read_text())
    expected = ["admin@nas.example", *(f"pi@pi0{number}.example" for number in (1, 2, 3)), "pi@192.0.2.30:2222"]
    assert list(destinations(load(text)).values()) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hub\nedge[1:3]", "hub edge1 edge2"),
        ("hub.lab\nedge02.lab\nedge01.lab", "hub.lab edge01.lab edge02.lab"),
        ("hub\n[edge]\nz\nedge3\nedge1", "hub edge1 z edge3"),
        ("[hub]\nhub\n[edge]\nhub", "hub hub"),
        ("hub\n[edge:children]\ny\nx\n[x]\na\nb\n[y]\nb\n[edge]\nc", "hub c b a"),
    ],
)
def test_hosts_are_matched_by_name_and_numbered_in_order(load, text, expected):
    assert list(destinations(load(text)).values()) == expected.split()


def test_the_spec_keeps_what_the_inventory_does_not_give(load, workspace):
    edge = {"count": 2, "user": "pi", "ipv4": "192.0.2.5", "python": "python3.12", "processes": 3}
    workspace.save(workspace.spec | {"devices": {"hub": {"ssh": "gate"}, "edge": edge}})
    cluster = load("[edge]\na ansible_user=me\nb ansible_python_interpreter=/opt/python\nc")
    assert list(destinations(cluster).values()) == ["gate", "me@a", "pi@b", "pi@c"]
    kept = [(each.ipv4, each.python, each.processes) for each in list(cluster.devices.values())[1:]]
    assert kept == [(None, "python3.12", 3), (None, "/opt/python", 3), (None, "python3.12", 3)]


def test_a_devices_file_stays_one_whatever_its_name_and_devices(load, workspace):
    workspace.save(workspace.spec | {"devices": workspace.spec["devices"] | {"hosts": {}}})
    assert load("# mine\ndevices:\n  hosts: {ssh: a}", "lab").devices["hosts"].ssh == "a"


@pytest.mark.parametrize(
    ("files", "user"),
    [
        ({"hosts": "[b]\nhub\n[a]\nhub\n[b:vars]\nU=b\n[a:vars]\nU=a"}, "b"),
        ({"hosts": "[b]\nhub\n[a]\nhub\n[b:vars]\nU=b\n[a:vars]\nU=a\nansible_group_priority=2"}, "a"),
        ({"hosts": "[a]\nhub\n[z:children]\na\n[a:vars]\nU=a\n[z:vars]\nU=z\nansible_group_priority=9"}, "a"),
        ({"hosts": "hub\n[ungrouped:vars]\nU=a\n[all:vars]\nU=b"}, "a"),
        ({"hosts": "hub U=host\n[all:vars]\nansible_ssh_user=older"}, "older"),
        ({"hosts": "[a]\nhub\n[a:vars]\nU=a", "group_vars/all.yml": "U: all"}, "all"),
        ({"hosts": "[a]\nhub", "group_vars/all": "U: all", "group_vars/a.yaml": "U: a"}, "a"),
        ({"hosts": "hub U=line", "group_vars/all.yml": "U: all", "host_vars/hub.yml": "# U: none"}, "line"),
        ({"hosts": "hub U=line", "host_vars/x": "", "host_vars/hub/1.yml": "U: a", "host_vars/hub/2": "U: b"}, "b"),
    ],
)
def test_variables_have_ansibles_precedence(load, workspace, files, user):
    texts = {name: text.replace("U", "ansible_user") for name, text in files.items()}
    for name, text in texts.items():
        workspace.write(name, text)
    assert load(texts["hosts"] + REST).devices["hub"].ssh == f"{user}@hub"


def test_keys_arguments_and_interpreters_act(load, workspace):
    key = workspace.write("keys/lab", "")
    cluster = load(
        "hub ansible_private_key_file=keys/lab ansible_host_key_checking=False deploy_ipv4=192.0.2.9\n"
        "[edge]\na ansible_python_interpreter='/usr/bin/env python3.11'\nb ansible_python_interpreter=auto_silent\n"
        "[edge:vars]\nansible_ssh_common_args='-C -o ProxyCommand=\"ssh -W %h:%p gate\" -i ~/k'"
    )
    hub, first, second = cluster.devices.values()
    assert hub.ssh_options == (f'IdentityFile="{key}"', "StrictHostKeyChecking=no") and hub.ipv4 == "192.0.2.9"
    assert first.ssh_options == ("Compression=yes", "ProxyCommand=ssh -W %h:%p gate", 'IdentityFile="~/k"')
    assert (first.python, second.python) == ("python3.11", None)


def test_secrets_are_pointed_out_and_kept_out_of_what_a_run_stores(load, workspace):
    workspace.write("group_vars/all.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162\n")
    cluster = load(f"hub ansible_become_pass=hunter2{REST}[edge:vars]\nansible_password=hunter2")
    encrypted, password = cluster.document.notes
    assert "all.yml is encrypted" in encrypted and "hosts:6: ansible_password: this is not used" in password
    assert b"hunter2" not in cluster.overlay.text and "hunter2" not in password
    assert destinations(load(cluster.overlay.text, "devices.yaml")) == destinations(cluster)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("hob", 1, "no group is named 'hub' and no host hub"),
        ("x\n[hub]\nx\ny", 2, "one device 'hub', and this group has 2 hosts"),
        ("hub\n[hub]\nx", 2, "also a host outside it"),
        ("hub.a\nhub.b", 2, "could be hub.a or hub.b"),
        ("hub\n[edge]\nedge7", 3, "the host edge7 would get another number"),
        ("\nhub ansible_connection=docker", 2, "not by 'docker'"),
        ("hub ansible_ssh_executable=tsh", 1, "the `ssh` on your PATH"),
        ("hub\n[all:vars]\nansible_user={{ me }}", 3, "templates"),
        ("hub\n[all:vars]\nansible_user=pi # me", 3, "a comment needs a line of its own"),
        ("hub ansible_port=ssh", 1, "'ssh' is not a port"),
        ("hub:70000", 1, "'70000' is not a port"),
        ("hub ansible_host=-oProxyCommand=x", 1, "not an SSH destination"),
        ("hub ansible_host=x:22", 1, "give a port as ansible_port"),
        ("hub ansible_user=['a']", 1, "is not an SSH destination"),
        ("hub ansible_user=[1]", 1, "expected a single value"),
        ("hub ansible_ssh_args='-F other'", 1, "option -F not recognized"),
        ("hub ansible_ssh_args='-o x'", 1, "not a setting of OpenSSH"),
        ("hub ansible_ssh_private_key_file=absent", 1, "there is no key file"),
        ("hub ansible_python_interpreter=3.11", 1, "a version, not a program"),
        ("hub ansible_user = pi", 1, "expected name=value"),
        ("hub\xa0ansible_user=pi", 1, "cannot hold the invisible"),
        ("hub x='open", 1, "a quote is not closed"),
        ("hub\npi[3:1]", 2, "[3:1] is not a range"),
        ("hub\npi[01:100]", 2, "[01:100] is not a range"),
        ("hub\npi[1:4", 2, "is not a host"),
        ("hub\npi[0:999999999][0:999999999]", 2, "over 100,000 hosts"),
        ("hub\n[my pis]", 2, "not a section's name"),
        ("hub\n[edge:var]", 2, "of the kind 'var'"),
        ("hub\n[egde:vars]", 2, "there is no group 'egde'"),
        ("hub\n[edge:children]\npis", 3, "there is no group 'pis'"),
        ("hub\n[edge:children]\nedge", 2, "contains itself"),
    ],
)
def test_a_mistake_in_ini_is_named_with_its_line(load, text, line, cause):
    with pytest.raises(SpecError) as caught:
        load(text + REST)
    problem = caught.value.problems[0]
    assert (problem.line, cause in f"{problem.cause} {problem.fix}") == (line, True), problem


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("all:\n  hosts:\n    - hub", 2, "found a list"),
        ("all:\n  host:\n    hub:", 2, "did you mean 'hosts'"),
        ("all:\n  hosts:\n    hub:\n    hub:", 4, "already given"),
        (
            "all:\n  hosts:\n    edge[1:2]:\n    hub:\n      ansible_user: !vault |\n        $ANSIBLE_VAULT;1",
            5,
            "vaults",
        ),
        ("plugin: amazon.aws.aws_ec2", 1, "ansible-inventory"),
        ("$ANSIBLE_VAULT;1.1;AES256\n6162", 1, "encrypted"),
    ],
)
def test_a_mistake_in_yaml_is_named_with_its_line(load, text, line, cause):
    with pytest.raises(SpecError) as caught:
        load(text, "hosts.yml")
    [problem] = caught.value.problems
    assert (problem.line, cause in f"{problem.cause} {problem.fix}") == (line, True), problem


@many_examples
@given(data=st.data())
def test_a_chain_of_groups_reads_the_same_in_both_formats_and_in_any_order(load, data):
    """The innermost variable wins, whatever the groups are called."""
    chain = ["all", *data.draw(st.permutations(["edge", "a", "z"]))]
    users = [data.draw(st.sampled_from([None, f"of_{level}"])) for level in (*chain, "host")]
    first, step, size = (data.draw(st.integers(low, 9)) for low in (0, 1, 1))
    pattern = f"n[{first:03}:{first + step * (size - 1):03}:{step}]"
    variables = [{"ansible_user": user} if user else {} for user in users]

    lines = ["".join(f"{name}={value}" for name, value in each.items()) for each in variables]
    sections = [f"[{group}:vars]\n{line}" for group, line in zip(chain, lines, strict=False)]
    sections += [f"[{parent}:children]\n{child}" for parent, child in itertools.pairwise(chain)]
    sections += [f"[{chain[-1]}]\n{pattern} {lines[-1]}", "[hub]\nx ansible_user=me"]
    tree = {"hosts": {pattern: variables[-1]}}
    for group, own in reversed(list(zip(chain, variables, strict=False))):
        tree = {"children": {group: tree | {"vars": own}}}
    root = tree["children"] | {"hub": {"hosts": {"x": {"ansible_user": "me"}}}}

    login = next((f"{user}@" for user in reversed(users) if user), "")
    expected = ["me@x", *(f"{login}n{first + step * index:03}" for index in range(size))]
    for text in ("\n".join(data.draw(st.permutations(sections))), yaml.safe_dump(root)):
        assert list(destinations(load(text)).values()) == expected


@given(st.lists(st.sampled_from([*"[]:=#;'\"\\ \n\n019az\0é", "all", ":vars]", ":children]", "ansible_x="])))
def test_any_text_is_read_or_refused_at_one_of_its_lines(pieces):
    text = "".join(pieces)
    try:
        inventory = read_ini(text, "hosts")
    except SpecError as error:
        assert 1 <= error.problems[0].line <= len(text.splitlines())
    else:
        assert all(inventory.groups_of(host)[0].name == "all" for host in inventory.hosts.values())
