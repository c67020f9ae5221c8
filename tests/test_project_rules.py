"""The docs and the layout, held to what they say."""

import ast
import re

import pytest
from pydantic import BaseModel

from orchestrator.spec import (
    experiment_schema,
    group_schema,
    layer_fields,
    model_schema,
    playbook,
    schema,
    trigger_schema,
)
from tests.support.workspace import ROOT


def yaml_blocks(page):
    return re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / page).read_text())


def test_the_readmes_spec_and_devices_file_compile(workspace):
    spec, devices = yaml_blocks("README.md")
    workspace.with_digits().write("deploy.yaml", spec)
    [dc, *_] = workspace.project(devices=workspace.write("lab.yaml", devices)).compile(workspace.folder / "out")
    assert '"ipv4": "192.0.2.22"' in dc.read_text()


def test_the_documented_playbook_plans(workspace):
    text = yaml_blocks("docs/playbooks.md")[0]
    unit = workspace.with_web(text).project().plan().devices["edge"].release.units["r2"]
    assert unit.job.command[:5] == ["busybox", "httpd", "-f", "-p", str(unit.port)]


@pytest.mark.parametrize(
    ("module", "page"),
    [
        (schema, "spec"),
        (experiment_schema, "spec"),
        (model_schema, "models controls tasks"),
        (layer_fields, "models"),
        (playbook, "playbooks"),
        (group_schema, "strategies"),
        (trigger_schema, "controls"),
    ],
)
def test_every_key_is_documented(module, page):
    models = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, BaseModel)]
    models = [model for model in models if model.__module__ == module.__name__]
    text = "".join((ROOT / f"docs/{each}.md").read_text() for each in page.split())
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert models and {key for model in models for key in model.model_fields if key != "is_bare"} - quoted == set()


@pytest.mark.parametrize(
    ("package", "allowed"),
    [("agent", set()), ("formats", set()), ("runtime", {"formats"}), ("spec", {"formats", "errors", "locations"})],
)
def test_imports_point_one_way(package, allowed):
    trees = [ast.parse(path.read_text()) for path in (ROOT / "orchestrator" / package).rglob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = [f"{node.module}.{alias.name}".split(".") for node in imports for alias in node.names]
    assert imports and {name[1] for name in names if name[0] == "orchestrator"} <= allowed | {package}
