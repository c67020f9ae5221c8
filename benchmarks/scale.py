"""How `compile`, `graph` and `import` grow with the fleet, through the CLI: `python -m benchmarks.scale`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from orchestrator import locations


def measure(folder, *arguments):
    """The least seconds of three runs, and the peak MiB."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "orchestrator", *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - start)
        if status:
            sys.exit(process.stderr.read().decode())
    return f"{min(times):.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def spec_of(devices):
    """Every device is written out, with a client, and every tenth has a router on a ring."""
    spec = yaml.safe_load(locations.bundled("examples", "digits", "digits.yaml").read_text())
    routers = devices // 10
    spec["devices"] = {"hub": {"ipv4": "198.18.255.1"}} | {
        f"d{n}": {"ipv4": f"198.18.{n // 250}.{n % 250 + 1}"} for n in range(devices)
    }
    spec["routers"] = {
        f"r{n + 1}": {"device": f"d{10 * n}", "links": [f"r{(n + 1) % routers + 1}"]} for n in range(routers)
    }
    spec["clients"] = {
        f"c{n}": {"device": f"d{n}", "router": f"r{n // 10 + 1}", "workers": {f"w{n}": "mlp"}} for n in range(devices)
    }
    spec["groups"]["fed"]["members"] = [f"w{n}" for n in range(devices)]
    for phase in spec["experiment"]["phases"]:
        phase["streams"][0]["workers"] = ["fed"]
    return spec


def main():
    for devices in (100, 1000, 5000):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(locations.bundled("examples", "digits", "digits.csv"), folder)
            Path(folder, "deploy.yaml").write_text(yaml.safe_dump(spec_of(devices)))
            files = [f"build/{kind}_digits.json" for kind in ("dc", "conn", "exp")]
            commands = {"compile": [], "graph": ["--out", "x.svg"], "import": [*files, "--out", "x.yaml", "--force"]}
            for verb, arguments in commands.items():
                print(f"{devices} devices, {verb}: {measure(folder, verb, *arguments)}", flush=True)


if __name__ == "__main__":
    main()
