"""Random faults on a cluster in Docker, one in each run.

A hang is a run that outlasts its deadline. A silent loss is a run called ok whose counts or weights differ from those
of an undisturbed run. A leftover is a process beyond what the healthy cluster has, or a container after `down`.
"""

import random
import time
from collections import Counter
from contextlib import closing

import docker
from orchestrator.sandbox.compose import project_name
from testbed.ring import BATCHES, BackgroundRun, weights_of

EPOCHS = 8
HANG_SECONDS = 120
ENTITIES = ["r1", "r2", "r3", "r4", "r5", "s1", "c1", "c2", "mainServer", "apiServer"]
FAULTS = {"kill": ENTITIES, "freeze": ENTITIES, "stop": ["hub", "relay", "edge1", "edge2"]}
FAULTS["cut"] = FAULTS["stop"]
# A run cannot outlive these, and must say so.
FATAL = {("kill", "mainServer"), ("kill", "apiServer"), ("stop", "hub"), ("cut", "hub")}
FAILURES = ("hangs", "silent losses", "leftovers", "needless failures")


def containers(client, cluster):
    return client.containers.list(all=True, filters={"label": f"com.docker.compose.project={project_name(cluster)}"})


def census(client, cluster):
    """The processes in each container, other than sshd's, which come and go with logins."""
    return {
        each.name: sum("sshd" not in row[-1] and row[-1] != "[python3] <defunct>" for row in each.top()["Processes"])
        for each in containers(client, cluster)
    }


def settles(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def soak(make_project, cluster, faults, seed, report=print):
    """The cluster of `ring_spec` must be up on Docker. Returns a count of each outcome."""
    chance, tally, project = random.Random(seed), Counter(), make_project()
    reference = project.run()
    assert reference.ok, reference.error
    counts = [phase["batches"] for phase in reference.record["phases"]]
    with closing(docker.from_env()) as client:
        time.sleep(1)  # the last login's agent ends
        healthy = census(client, cluster)
        for number in range(1, faults + 1):
            action = chance.choice(list(FAULTS))
            name, moment, lasts = chance.choice(FAULTS[action]), chance.uniform(0, 0.7), chance.uniform(0, 5)
            run = BackgroundRun(make_project).reach("train", 1 + int(moment * BATCHES * EPOCHS))
            project.chaos(action, name)
            if action != "kill":
                time.sleep(lasts)
                project.chaos("restore", name)
            try:
                result = run.result(HANG_SECONDS)
            except TimeoutError:
                return tally + Counter(["hangs"])
            if not result.ok and "--attach" in result.record["error"] and action == "cut":
                result = project.run(attach=True)
            if not result.ok:
                outcome = "failed with its cause" if (action, name) in FATAL else "needless failures"
            elif [phase["batches"] for phase in result.record["phases"]] != counts or weights_of(result) != weights_of(
                reference
            ):
                outcome = "silent losses"
            else:
                repeated = any(phase["attempts"] > 1 for phase in result.record["phases"])
                outcome = "repeated the phase" if repeated else "carried on"
            tally[outcome] += 1
            is_ready = settles(lambda: all(each.state == "ready" for each in project.status().entities))
            tally["hangs"] += not is_ready
            tally["leftovers"] += not settles(lambda: census(client, cluster) == healthy, 10)
            report(f"{number:3} {action} {name}: {outcome}" + (f" ({result.record['error']})" if not result.ok else ""))
    return tally
