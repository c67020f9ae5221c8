"""How soon the command line answers: `python -m benchmarks.startup`."""

import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.timing import DEPLOY, interleaved, show, timed
from orchestrator import locations


def main():
    spec = yaml.safe_load(locations.bundled("examples", "digits", "digits.yaml").read_text())
    spec["experiment"]["data"] |= {"rows": 1797, "features": 64, "classes": 10}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "deploy.yaml").write_text(yaml.safe_dump(spec))
        commands = {"--help": [*DEPLOY, "--help"], "compile": [*DEPLOY, "compile"]}
        commands["import fabric"] = [sys.executable, "-c", "import fabric"]
        found = interleaved(
            {x: lambda words=words: timed(*words, cwd=folder).seconds for x, words in commands.items()}, 11
        )
        assert len(list(Path(folder, "build").glob("[!.]*.json"))) == 3
    for name in ("--help", "compile"):
        show(f"deploy {name}", {"deploy": found[name], "import fabric": found["import fabric"]}, "s")


if __name__ == "__main__":
    main()
