"""The values of `env` reach the processes, and nothing that people share."""

import json

import pytest
import yaml

from orchestrator import RunResult
from orchestrator.spec.redaction import HIDDEN, redact
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.first_release import FINISHED, INTERRUPTED, stored_project
from tests.support.unattended import stored_runs
from tests.support.workspace import unique_name

SECRET = "s3cr3t-t0ken"
TELLTALE = """
import os

class Login:
    def train(self, context):
        raise PermissionError(f"401 for {os.environ['TOKEN']}")
"""


def holders(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "name: é😀 # kept\nenv: {A: s3cr3t, B: 'it''s s3cr3t'}\nseed: 1\n",
        "env: # s3cr3t\r\n  A: s3cr3t # s3cr3t\r\n# A: s3cr3t\r\n  B: 1\r\n  # B: s3cr3t\r\n# kept\r\nseed: 1\r\n",
        "env:\n  A: |\n    s3cr3t\n    # s3cr3t\n  B: >-\n    s3cr3t\n\n# kept\nseed: 1",
        'env:\n  A: s3cr3t\n    s3cr3t\n  B: !!str "s3cr3t\\n\n    s3cr3t"\nseed: 1 # kept\n',
        "args: &shared {A: &token s3cr3t}\nenv: {<<: [*shared], B: *token}\nseed: 1 # kept\n",
        "<<: {env: {A: s3cr3t, B: s3cr3t}}\nseed: 1 # kept\n",
        '{"name": "kept \\ud83d\\ude00",\n\t"env": {"A": "s3cr3t", "B": 31337}, "seed": 1}',
    ],
)
def test_the_specs_copy_hides_them_however_they_are_written_and_keeps_the_rest(text, encoding):
    copy = redact(text.encode(encoding)).text
    read = json.loads(copy) if text.startswith("{") else yaml.safe_load(copy)
    assert b"s3cr3t" not in copy and b"kept" in copy and (read["env"], read["seed"]) == ({"A": HIDDEN, "B": HIDDEN}, 1)
    assert redact(copy).text == copy


def test_nothing_that_a_verb_writes_or_prints_has_them_even_if_the_users_error_does(workspace):
    spec = one_device(unique_name(), {"m": {"task": "mine:Login"}}, env={"TOKEN": SECRET})
    workspace.with_digits(spec).write("mine.py", TELLTALE)
    plan_experiment(workspace, {"streams": [stream("s1", "m")]})
    shared = workspace.folder / "shared"
    said = [workspace.cli(*words.split()) for words in ("plan --json --out shared/plan", "up --json", "status --json")]
    said += [workspace.cli("run", "--json", code=1), workspace.cli("compile", "--out", "shared")]
    workspace.spec["env"]["TOKEN"] += "-renewed"
    said += [workspace.save().cli("up", "--run", code=1), workspace.cli("report")]
    runs = workspace.project().runs()
    said += [workspace.cli("report", *(run.folder for run in runs), "--out", "shared/both.html")]
    plan = workspace.project().plan()
    shown = [*(x.stdout + x.stderr for x in said), runs[0]._repr_html_(), plan._repr_html_(), repr(plan.devices)]
    assert "PermissionError: 401 for $TOKEN" in runs[0].error and SECRET not in "".join(shown)
    assert holders(shared, workspace.folder / "runs", workspace.folder / ".deploy", *stored_runs(workspace)) == []
    assert "the values of env are hidden" in (shared / "both.html").read_text()


def test_a_jobs_saved_output_hides_them(workspace):
    workspace.with_web({"job": {"command": ["sh", "-c", "echo 401 for $TOKEN; exit 1"]}})
    record = workspace.save(workspace.spec | {"env": {"TOKEN": SECRET}}).json("up", "--run", code=1)
    assert "401 for $TOKEN" in record["error"] and holders(workspace.folder / "runs") == []


def test_pages_and_collected_copies_of_the_first_releases_runs_hide_them(tmp_path, monkeypatch):
    stored = stored_project(tmp_path, monkeypatch)
    folder = stored.folder / "runs" / INTERRUPTED
    for spec in (folder / "spec.yaml", stored.slot("box") / f"entities/apiServer/runs/{FINISHED}/spec.yaml"):
        spec.write_text(f"{spec.read_text()}env: {{TOKEN: {SECRET}}}\n")
    (folder / "record.json").write_text((folder / "record.json").read_text().replace("on request", SECRET))
    stored.cli("report", INTERRUPTED, "--out", "shared/one.html")
    stored.cli("report", FINISHED, INTERRUPTED, "--out", "shared/both.html")
    assert holders(stored.folder / "shared") == [] and SECRET not in RunResult.load(folder)._repr_html_()

    (stored.folder / "runs" / FINISHED).rename(tmp_path / "as it was")
    stored.cli("down")
    assert HIDDEN in (stored.folder / "runs" / FINISHED / "spec.yaml").read_text()
