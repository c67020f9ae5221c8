"""The built-in playbooks other than native."""

import json
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import SpecError
from tests.support.workspace import ROOT, digits_spec, is_running, unique_name, wait_until


def stock_spec():
    spec = digits_spec() | {"playbook": "nerlnet"}
    spec["devices"] = {"hub": {"ipv4": "192.0.2.1"}, "edge": {"count": 2, "ipv4": "192.0.2.2"}}
    return spec


def test_the_csv_is_written_as_stock_wants_it(workspace):
    spec = stock_spec()
    spec["models"]["mlp"]["layers"] = "2,3"
    spec["experiment"] |= {"data": {"path": "mine.csv", "holdout": 0.25}, "batch_size": 2}
    rows = [(10.0**-n, n, ["cat", "dog", "eel"][n // 4]) for n in range(12)]
    workspace.save(spec).write("mine.csv", "Title\n\nx;y;kind\n" + "".join("{};{};{}\n".format(*row) for row in rows))
    done = workspace.cli("compile", "--out", "out")
    exp = json.loads((workspace.folder / f"out/exp_{spec['name']}.json").read_text())
    text = (workspace.folder / "out" / exp["csvFilePath"]).read_text()
    assert all(re.fullmatch(r"\d+|\d+\.\d+(e-\d+)?", cell) for cell in text.replace(",", " ").split())
    written = np.loadtxt(text.splitlines(), delimiter=",")
    expected = np.array([[x, y, *np.eye(3)[y // 4]] for x, y, _ in rows])
    assert written[written[:, 1].argsort()] == pytest.approx(expected, rel=1e-6, abs=0)
    assert written[:, 1].tolist() != list(range(12)) and exp["headersNames"] == "cat,dog,eel"
    assert "stock ignores lr" in done.stderr and "leaves out the last 1 rows" in done.stderr


@pytest.mark.parametrize(
    ("path", "value", "what"),
    [
        ("models.mlp.layers", [64, {"type": "lstm", "size": 4}, 10], "build lstm layers"),
        ("models.mlp.layers", "8x8k3s2p1,10", "pad by a number"),
        ("models.mlp.optimizer", "adamw", "run adamw"),
        ("models.mlp.optimizer", {"type": "sgd", "momentum": 0.5}, "take an optimizer's arguments"),
        ("models.mlp", {"type": "classification", "factory": "torch.nn:Identity"}, "call a Python factory"),
        ("clients.c.router", ["r1", "r2"], "fail over"),
        ("clients.c.cuda", True, "train on a GPU"),
        ("clients.idle", {"device": "hub", "router": "r1", "workers": {"x": "mlp"}}, "the client idle gets no stream"),
        ("sources.s1.frequency", 0.5, "not a whole number"),
        ("experiment.batch_size", 400, "less than one batch"),
        ("groups.fed.strategy", "ensemble", "to a vote"),
    ],
)
def test_what_stock_cannot_do_is_refused_by_name(workspace, path, value, what):
    holder = spec = stock_spec()
    *above, key = path.split(".")
    for part in above:
        holder = holder[part]
    holder[key] = value
    with pytest.raises(SpecError, match=f"stock Nerlnet cannot .*{what}"):
        workspace.with_digits(spec).project().compile(workspace.folder / "out")
    assert workspace.save(spec | {"playbook": "native"}).project().compile(workspace.folder / "out")


@pytest.fixture
def nerlnet_home(lab):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        home.chmod(0o777)
        shutil.copy(ROOT / "tests/support/fake_nerlnet.py", home)
        (home / "gateway").write_text(lab.hosts[2].ipv4)
        (home / "NerlnetRun.sh").write_text('#!/bin/sh\nexec python3 fake_nerlnet.py "$@"\n')
        (home / "NerlnetRun.sh").chmod(0o755)
        yield home


def test_stock_is_started_configured_restarted_as_one_and_stopped(workspace, lab, nerlnet_home):
    spec = stock_spec() | {"ssh_config": "config", "network": "trusted", "env": {"NERLNET_HOME": "/nowhere"}}
    spec["devices"] = {"hub": {"ssh": "host0"}, "edge": {"ssh": ["host1", "host2"]}}
    workspace.with_digits(spec).write("config", lab.ssh_config())
    assert "there is no NerlnetRun.sh in /nowhere" in workspace.cli("up", code=1).stderr
    spec["env"]["NERLNET_HOME"] = str(nerlnet_home)
    workspace.save().cli("up")
    states = [nerlnet_home / f"state-{host.ipv4}" for host in lab.hosts]
    documents = workspace.project().compile(workspace.folder / "out")[:2]
    expected = {f"/tmp/nerlnet/jsons/{path.name.split('_')[0]}.json": path.read_text() for path in documents}
    assert [json.loads((state / "received.json").read_text()) for state in states] == [expected] * 3
    assert workspace.changes() == {} and "own API server" in workspace.cli("run", code=2).stderr

    before = [int((state / "pid").read_text()) for state in states]
    os.kill(workspace.pids()["edge2"], signal.SIGKILL)
    wait_until(lambda: workspace.entities()["edge2"].restarts)
    assert {action for _, _, action in workspace.changes()} == {"restart"} and len(workspace.changes()) == 3
    workspace.cli("up")
    after = [int((state / "pid").read_text()) for state in states]
    assert all(map(is_running, after)) and not any(map(is_running, before))
    workspace.cli("down")
    assert not any(map(is_running, after)) and all((state / "stopped").exists() for state in states)


SCRIPT = """
import os, subprocess, sys, time, torch, torch.distributed as dist
from helper import GREETING

dist.init_process_group("gloo")
listening = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
print("".join(f"Gloo is at {line.split()[3]}\\n" for line in listening if f"pid={os.getpid()}," in line), end="")
total = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
print(f"{GREETING} from {dist.get_rank()} of {dist.get_world_size()}: {total.item()} {sys.argv[1:]}\\n", end="")
torch.save(total, f"total{dist.get_rank()}.pt")
if "fail" in sys.argv:
    assert dist.get_rank() != 2, "rank 2 gives up"
    time.sleep(600)
dist.destroy_process_group()
"""


@pytest.fixture
def second_address(lab, firewall):
    """One more on host1's interface. No other host can dial its first."""
    dialler, host, _ = lab.hosts
    address = host.ipv4.rpartition(".")[0] + ".200"
    host.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
    firewall(host, f"ip saddr {dialler.ipv4} ip daddr {host.ipv4} tcp flags == syn reject with tcp reset")
    yield address
    host.run("ip", "address", "delete", f"{address}/24", "dev", "eth0")


@pytest.mark.timeout(1800)
def test_torchrun_runs_the_users_script_on_two_hosts(workspace, lab, second_address):
    devices = {
        "second": {"ssh": "host1", "processes": 2, "ipv4": second_address},
        "first": {"ssh": "host0", "bind": "0.0.0.0"},
    }
    spec = {"name": unique_name(), "playbook": "torchrun", "devices": devices, "main_server": {"device": "first"}}
    workspace.write("config", lab.ssh_config())
    workspace.write("train.py", SCRIPT)
    workspace.write("helper.py", "GREETING = 'hello'")
    workspace.save(spec | {"ssh_config": "config", "network": "trusted", "script": ["train.py", "{{ a }}; $b"]})
    idle = [host.pids() for host in lab.hosts]

    done = workspace.cli("up", "--run", "--json")
    for device, rank in (("first", 0), ("second", 1), ("second", 2)):
        assert f"{device}: hello from {rank} of 3: 6.0 ['{{{{ a }}}}; $b']" in done.stderr
    gloo = set(re.findall(r"(\w+): Gloo is at ([\d.]+)", done.stderr))
    assert gloo == {("first", lab.hosts[0].ipv4), ("second", second_address)}
    assert "hello from 0" in (workspace.folder / json.loads(done.stdout)["folder"] / "logs/first.log").read_text()
    result = workspace.project().runs()[-1]
    brought = [path.relative_to(result.folder / "files").as_posix() for path in result.files]
    assert brought == ["first/total0.pt", "second/total1.pt", "second/total2.pt"]
    assert {each.state for each in workspace.entities().values()} == {"finished"} and workspace.changes() == {}

    workspace.spec["script"] = "train.py fail"
    error = workspace.save().json("run", code=1)["error"]
    assert "failed on second" in error and "rank 2 gives up" in error
    wait_until(lambda: all(host.pids() <= before for host, before in zip(lab.hosts, idle, strict=True)))
    workspace.project().down(purge=True)
