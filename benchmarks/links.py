"""Messages a second between two endpoints: across one router, across two, and within a device.

A real cluster's routers carry them. The two endpoints stand in for its entities, with their releases and certificates.
"""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import interleaved
from orchestrator.protocol.message import Message

SIZES = {"1.6 kB": (1600, 60_000), "4 MB": (4_000_000, 100)}  # bytes, and how many are sent
WAYS = {"one router": ("near", "w"), "two routers": ("far", "w"), "within a device": ("own", "w")}
SPEC = {
    "name": f"links-{os.getpid()}",
    "devices": {"hub": {}, "edge": {}, "remote": {}},
    "main_server": {"router": "r1"},
    "routers": {"r1": {"device": "hub"}, "r2": {"device": "remote", "links": ["r1"]}},
    "sources": {
        "near": {"device": "hub", "router": "r1"},
        "far": {"device": "remote", "router": "r2"},
        "own": {"device": "edge", "router": "r1", "file": "/dev/null"},
    },
    "clients": {"c": {"device": "edge", "router": "r1", "workers": {"w": "mlp"}}},
    "models": {"mlp": {"type": "classification", "layers": [2, 2]}},
}
STAND_INS = {"near": ("hub", "near"), "far": ("remote", "far"), "own": ("edge", "own"), "w": ("edge", "c")}


def endpoint(cluster, name, device, entity):
    from orchestrator.runtime.host import Host
    from orchestrator.runtime.transport.endpoint import Endpoint

    release = Path(os.environ["DEPLOY_HOME"], "local", cluster, device, "current").resolve()
    made = Endpoint(Host.load(release, cluster, entity), name)
    made.connect()
    return made


@dataclass(frozen=True)
class Part(Message):
    sends: bool
    partner: str
    size: int
    count: int


@dataclass(frozen=True)
class Load(Message):
    pass


@dataclass(frozen=True)
class Room(Message):
    pass


@dataclass(frozen=True)
class Rate(Message):
    per_second: float


def member(talk):
    part = talk.take(Part).message
    payload, ahead = bytes(part.size), max(2, (1 << 20) // part.size)
    if part.sends:
        for number in range(part.count):
            if number >= 2 * ahead and number % ahead == 0:
                talk.take(Room)
            talk.send(part.partner, Load(), payload)
        return
    talk.take(Load)
    started = time.perf_counter()
    for number in range(1, part.count):
        talk.take(Load)
        if (number + 1) % ahead == 0:
            talk.send(part.partner, Room())
    talk.send(talk.leader, Rate((part.count - 1) / (time.perf_counter() - started)))


def rate(leader, sender, receiver, size, count):
    talk = leader.lead({sender: "", receiver: ""}, patience=30)
    talk.roll_call()
    talk.send(receiver, Part(sends=False, partner=sender, size=size, count=count))
    talk.send(sender, Part(sends=True, partner=receiver, size=size, count=count))
    found = talk.take(Rate).message.per_second
    talk.close()
    return found


def lead(cluster):
    leader = endpoint(cluster, "mainServer", "hub", "mainServer")
    for label, load in SIZES.items():
        found = interleaved({way: lambda x=ends, y=load: rate(leader, *x, *y) for way, ends in WAYS.items()})
        print(f"Messages of {label}:", "; ".join(f"{way} {x:,.0f} /s" for way, x in found.items()), flush=True)


def main():
    from orchestrator import Project

    command = [sys.executable, "-m", "benchmarks.links"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("DEPLOY_HOME", folder)
        os.environ["ZENOH_RUNTIME"] = "(rx: (worker_threads: 8))"
        with Project.build(SPEC, folder) as project:
            project.down(only=["mainServer", "near", "far", "own", "c"])
            members = [subprocess.Popen([*command, "member", SPEC["name"], name]) for name in STAND_INS]
            try:
                subprocess.run([*command, "lead", SPEC["name"]], check=True, timeout=300)
            finally:
                for each in members:
                    each.kill()


def stand_in(role, cluster, *name):
    try:
        if role == "member":
            endpoint(cluster, *name, *STAND_INS[name[0]]).serve(member)
        lead(cluster)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # an open Zenoh session would hang an orderly exit


if __name__ == "__main__":
    stand_in(*sys.argv[1:]) if sys.argv[1:] else main()
