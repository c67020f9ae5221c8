"""What an Ansible inventory says of a login acts on real hosts."""

from tests.support.workspace import fetch, is_running


def test_a_cluster_comes_up_by_an_inventorys_hosts_users_ports_keys_and_jump_hosts(web, lab):
    hub, edge, jump = lab.hosts
    web.write("config", lab.ssh_config(identity="/absent", extra=f"Host host2\n IdentityFile {lab.folder}/login"))
    web.save(web.spec | {"devices": {"hub": {}, "edge": {}}})
    inventory = f"""\
hub ansible_host={hub.ipv4} ansible_port=2222 ansible_user=fish
[edge]
{edge.ipv4} ansible_ssh_common_args='-J host2' ansible_python_interpreter=/usr/bin/python3
[all:vars]
ansible_ssh_private_key_file={lab.folder}/login
ansible_password=unused
"""
    web.write("hosts", inventory)
    as_fish, jumped = hub.log.count("for fish"), edge.log.count(f"from {jump.ipv4}")
    with lab.second_sshd(hub):
        assert "hosts:6: ansible_password: this is not used" in web.cli("up", "--devices", "hosts").stderr
        assert hub.log.count("for fish") > as_fish and edge.log.count(f"from {jump.ipv4}") > jumped
        assert fetch(web.entities()["r2"], "bundle.bin") == "first"

        # The host that has left is still reached with its key, and one host may be two devices.
        old = web.pids()["r2"]
        web.write("hosts", inventory.replace(f"\n{edge.ipv4}", "\nhub\n#"))
        web.project().up()
        assert not is_running(old) and web.entities()["r2"].ipv4 == hub.ipv4
        web.project().down()
