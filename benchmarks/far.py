"""The digits example over a long and lossy link, against the same run without it: `python -m benchmarks.far`.

Needs root on Linux. The hub's link has the delay, so all data, all weights and the operator's SSH cross it.
"""

import argparse
import json
import secrets
import shutil
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import Project, locations
from orchestrator.events import Events
from testbed.hosts import Lab
from testbed.links import long_link, why_no_long_links
from testbed.ring import weights_of


class Warnings(Events):
    def warning(self, text):
        print(f"  warning: {text}", flush=True)


def make_project(folder, lab):
    example = locations.bundled("examples", "digits")
    shutil.copy(example / "digits.csv", folder)
    text = (example / "digits.yaml").read_text().replace("name: digits", f"name: far-{secrets.token_hex(3)}")
    (folder / "deploy.yaml").write_text(text)
    devices = {"hub": {"ssh": "host0"}, "edge": {"ipv4": lab.hosts[1].ipv4}}
    (folder / "devices.yaml").write_text(json.dumps({"ssh_config": str(lab.folder / "ssh_config"), "devices": devices}))
    return Project(folder / "deploy.yaml", devices=folder / "devices.yaml", events=Warnings())


def up_and_run(project, label):
    started = time.perf_counter()
    project.up()
    is_up = time.perf_counter()
    result = project.run()
    ended = time.perf_counter()
    if not result.ok:
        sys.exit(f"{label}: {result.record['error']}")
    train, test = result.record["phases"]
    print(
        f"{label}: up {is_up - started:.1f} s, run {ended - is_up:.1f} s, of which training {train['seconds']:.1f} s; "
        f"{result.record['groups']['fed']['rounds']} rounds, {train['batches']['lost']} batches lost, "
        f"accuracy {test['accuracy']:.4f}",
        flush=True,
    )
    return weights_of(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trip", type=int, default=600, metavar="MS")
    parser.add_argument("--jitter", type=int, default=50, metavar="MS", help="in each direction")
    parser.add_argument("--loss", type=float, default=2, metavar="PERCENT", help="in each direction")
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()
    if reason := Lab.why_unavailable() or why_no_long_links():
        sys.exit(reason)
    with Lab(hosts=3) as lab, tempfile.TemporaryDirectory() as folder:
        project = make_project(Path(folder), lab)
        reference = up_and_run(project, "near, with the install")
        for _ in range(options.runs):
            project.down()
            with long_link(lab, lab.hosts[0], options.round_trip, options.jitter, options.loss):
                weights = up_and_run(project, "far")
            if weights != reference:
                sys.exit("The weights differ.")
            print("The weights are the same, bit for bit.", flush=True)
        project.down()


if __name__ == "__main__":
    main()
