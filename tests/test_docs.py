"""Every command, spec and program in the docs, run as a reader would."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.main import get_command

from orchestrator.cli import VERBS, app_with
from tests.support.experiments import table
from tests.support.workspace import ROOT, Workspace

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
WITH_DOCKER = ["docs/docker.md", "docs/faults.md", "docs/tutorial.md"]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def shell(folder, script):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    done = subprocess.run(["bash", "-exc", script], cwd=folder, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def starter(workspace):
    workspace.cli("init")
    workspace.spec = yaml.safe_load(workspace.path.read_text())
    yield workspace
    for made in workspace.folder.glob("my-cluster"):
        inner = Workspace(made / "unused")
        inner.folder, inner.path = made, made / "deploy.yaml"
        inner.clean_up()


def test_the_references_are_what_the_code_gives():
    for page, make in runpy.run_path(ROOT / "docs/references.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == make(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_commands_in_the_text_exist(page):
    text, verbs = (ROOT / page).read_text(), get_command(app_with(VERBS)).commands
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else ()
        assert path.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings),
        ]
    for verb, rest in re.findall(r"`deploy ([a-z]+)\b([^`]*)`", text):
        assert set(re.findall(r"--[a-z-]+", rest)) <= {option for each in verbs[verb].params for option in each.opts}


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:20])
def test_each_spec_compiles_whole_or_as_part_of_the_starter(starter, text):
    given, spec, overlay = yaml.safe_load(text), starter.spec, None
    starter.write("survey.csv", "id,species," + ",".join(map("x{}".format, range(64))) + "\n")
    with (starter.folder / "survey.csv").open("a") as file:
        file.writelines(f"a{n},kind {n % 10}{',0.5' * 64}\n" for n in range(50))
    starter.write("mine.py", blocks("docs/tasks.md", "python")[0]), starter.write("train.py", "")
    if "name" in given:
        spec = given
    elif "entities" in given:
        spec = starter.with_web(text).spec
    elif ".example" in text:
        overlay = starter.write("lab.yaml", text)
        spec["devices"]["edge"] |= {} if "edge" in given["devices"] else {"ipv4": "192.0.2.21"}
    else:
        spec["experiment"] |= {"phases": given.pop("phases")} if "phases" in given else {}
        spec["groups"] = {"team": spec["groups"]["fed"]} if "team" in text else spec["groups"]
        spec["sources"] = given.pop("sources", spec["sources"])
        spec |= {key: spec[key] | part if key in spec else part for key, part in given.items()}
    written = starter.save(spec).project(devices=overlay).compile(starter.folder / "out")
    assert json.loads(written[0].read_text())["devices"]


def test_the_readmes_plan_is_real_and_its_commands_work(starter):
    starter.write(
        "deploy.yaml", blocks("README.md", "yaml")[0].replace("name: digits", f"name: {starter.spec['name']}")
    )
    shown = blocks("README.md", "console")[0].partition("...\n")[2]

    def actions(plan):
        return re.findall(r"(?m)^(\w*) +(start +\w+|push +first release)", plan)

    assert actions(shown) == actions(starter.cli("plan").stdout) != []
    making, using = blocks("README.md", "sh")
    assert "deploy up" in shell(ROOT, making.replace("make ", "make --dry-run "))
    assert "Stopped 6 entities" in shell(starter.folder, using)


def test_the_other_pages_commands_and_programs_work(starter, torch):
    for prefix, path in zip(("dc", "conn", "exp"), starter.project().compile(starter.folder / "mine"), strict=False):
        path.rename(path.with_name(f"{prefix}_mine.json"))
    rows = np.loadtxt(starter.folder / "digits.csv", delimiter=",")
    starter.write("mine/digits.csv", table(rows[:, :-1], np.eye(10)[rows[:, -1].astype(int)]))
    scripts = {page: "".join(blocks(page, "sh")) for page in PAGES[1:] if page not in WITH_DOCKER}
    down = "trap 'deploy down --on local' EXIT\n"
    assert "Accuracy" in shell(starter.folder / "mine", down + scripts.pop("docs/nerlnet.md"))
    assert "deploy_batches_sent" in shell(starter.folder, "".join(scripts.values()))

    starter.write("mine.py", blocks("docs/tasks.md", "python")[0])
    starter.spec["models"]["mlp"] = yaml.safe_load(blocks("docs/tasks.md", "yaml")[0])["models"]["noisy"]
    starter.save().write("api.py", blocks("docs/python.md", "python")[0])
    assert shell(starter.folder, "python api.py").startswith("True 0.9")
    program = f"import torch; rows = torch.zeros(1, 64)\n{blocks('docs/runs.md', 'python')[0]}print(names)"
    command = f"PYTHONPATH={shlex.quote(str(Path(torch.__file__).parents[1]))} python -c {shlex.quote(program)}"
    assert re.fullmatch(r"\['\d'\]\n", shell(starter.project().runs()[-1].folder, command))


@pytest.mark.timeout(1800)
def test_the_tutorial_and_the_docker_pages_work(starter, lab, engine):
    hosts = {"hub": {"ssh": "host0"}, "edge": {"ssh": ["host1", "host2"]}}
    overlay = starter.write("lab.yaml", {"devices": hosts, "ssh_config": str(lab.folder / "ssh_config")})
    first, *later = blocks("docs/tutorial.md", "sh")
    output = shell(starter.folder, "".join([first, f"cp {shlex.quote(str(overlay))} .\n", *later]))
    assert len(re.findall(r"(?m)^test +12 +12 +0 ", output)) == 4 and "killed by signal 9" in output
    assert "Restored" in shell(starter.folder, "".join(blocks("docs/faults.md", "sh") + blocks("docs/docker.md", "sh")))
