"""`--set` overrides the spec for one command."""

import json
import re

import pytest
import yaml

from orchestrator import Project, write_report
from orchestrator.api.spec_origin import SpecOrigin
from orchestrator.errors import SpecError, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.redaction import redact
from orchestrator.spec.settings import read_settings
from tests.support.experiments import one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name

SECRET = "hunter2-hunter2"
SPEC = """
name: small
env: {TOKEN: &token hunter2-hunter2}
devices: {box: {}}
sources: {s1: {device: box}}
clients: {c: {device: box, workers: {w: net.v2}}}
models:
  net.v2: {type: classification, layers: "64,16,10", optimizer: sgd}
experiment:
  data: digits.csv
  phases:
    - {name: train, type: training, epochs: 2, streams: [{source: s1, workers: w}]}
"""


@pytest.fixture
def small(workspace):
    workspace.with_digits().write("deploy.yaml", SPEC)
    return workspace


def read(workspace, *options):
    return SpecOrigin(workspace.path).read(read_settings(options))


@pytest.mark.parametrize("key", ["phases.train.epochs", "phases.0.epochs", "phases[0].epochs"])
def test_a_list_item_goes_by_its_name_or_its_index(small, key):
    assert read(small, f"experiment.{key}=7").root["experiment"]["phases"][0]["epochs"] == "7"


def test_short_forms_dotted_names_and_removal(small):
    options = ["models.net.v2.optimizer.momentum=0.5", "experiment.data.holdout=0.2", "experiment.phases.0.epochs="]
    document = read(small, *options, "experiment.phases.train.streams.0.rows=[0, 64]", "experiment.seed=1")
    root, phase = document.root, document.root["experiment"]["phases"][0]
    assert root["models"]["net.v2"]["optimizer"] == {"type": "sgd", "momentum": "0.5"}
    assert root["experiment"]["data"] == {"path": "digits.csv", "holdout": "0.2"}
    assert "epochs" not in phase and phase["streams"] == [{"source": "s1", "workers": "w", "rows": ["0", "64"]}]
    assert [each.recorded for each in document.overrides] == [0.5, 0.2, None, [0, 64], 1]
    assert Document(small.path, document.text).root == root


def test_the_changed_text_keeps_quotes_and_hides_an_aliased_secret(small):
    small.write("deploy.yaml", SPEC + "files: [*token]\n")
    document = read(small, "script=['010', 010, '', 'null', 'a: b', \"two\\nlines\"]")
    again = Document(small.path, document.text).root["script"]
    assert [(x, type(x)) for x in again] == [(x, type(x)) for x in document.root["script"]]
    assert SECRET.encode() not in redact(document.text).text


def test_compile_gives_what_the_edited_spec_gives_and_leaves_the_file(small):
    project = small.project()
    overridden = project.compile(small.folder / "a", set={"experiment.phases.train.epochs": 5, "experiment.seed": 3})
    assert small.path.read_text() == SPEC
    plain = [path.read_bytes() for path in project.compile(small.folder / "b")]
    small.write("deploy.yaml", SPEC.replace("epochs: 2", "epochs: 5") + "  seed: 3\n")
    edited = [path.read_bytes() for path in project.compile(small.folder / "c")]
    assert [path.read_bytes() for path in overridden] == edited != plain


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("experiment.phases.train.epochs=many", "expected a whole number"),
        ("experiment.phases.trian.epochs=1", "did you mean 'train'?"),
        ("experiment.phases.1.epochs=1", "has no item '1'"),
        ("experiment.phases.train.epohcs=1", "did you mean 'epochs'?"),
        ("experiment.phases.train.epohcs=", "unknown key 'epohcs'"),
        ("experimnt.seed=1", "did you mean 'experiment'?"),
        ("experiment.phases.train.epochs.more=1", "is a single value"),
        ("experiment..seed=1", "is empty"),
        ("experiment.seed=[1", "invalid YAML"),
        ("clients.c.device=nowhere", "nowhere"),
    ],
)
def test_a_mistake_names_its_option(small, option, words):
    with pytest.raises(SpecError) as refusal:
        small.project().compile(small.folder / "out", set=["experiment.batch_size=8", option])
    assert f"--set {option.partition('=')[0]}: " in str(refusal.value) and words in str(refusal.value)


def test_settings_that_could_not_act_are_refused(small):
    overlay = small.write("lab.yaml", {"devices": {"box": {"ipv4": "127.0.0.1"}}})
    with pytest.raises(SpecError, match=r"lab\.yaml gives this too"):
        small.project(devices=overlay, on="local").compile(small.folder / "out", set={"devices.box.ipv4": "127.0.0.2"})
    for options, words in (({"set": ["seed"]}, "not KEY=VALUE"), ({"set": {"name": "other"}}, "--set name")):
        with pytest.raises(UsageError, match=words):
            small.project().up(**options)
    with pytest.raises(UsageError, match="--attach does not go with --set"):
        small.project().run(attach=True, set={"experiment.seed": 1})


def test_a_spec_from_python_compiles_from_its_folder_and_writes_no_spec(small):
    from_file = [path.read_bytes() for path in small.project().compile(small.folder / "a")]
    small.path.unlink()
    project = Project(yaml.safe_load(SPEC), folder=small.folder)
    assert [path.read_bytes() for path in project.compile(small.folder / "b")] == from_file
    assert not list(small.folder.rglob("*.yaml"))
    with pytest.raises(SpecError, match=r"the spec:\d+: network"):
        Project(yaml.safe_load(SPEC) | {"network": "open"}, folder=small.folder).compile(small.folder / "c")


def test_a_spec_from_python_comes_down_without_its_process(workspace):
    spec = workspace.with_web().spec
    workspace.path.unlink()
    project = Project(spec, folder=workspace.folder)
    try:
        project.up()
        assert {each["state"] for each in workspace.json("status")["entities"]} == {"ready"}
        assert workspace.json("down")["stopped"]
        assert {each.state for each in project.status().entities} == {"stopped"}
        assert not list(workspace.folder.glob(".deploy/*/spec.yaml"))
    finally:
        project.down()


FAILS_ONCE = """
import os

class Once:
    def train(self, context):
        if not os.path.exists(os.environ["MARK"]):
            open(os.environ["MARK"], "w").close()
            raise ValueError("not yet")
        for batch in context.reader:
            context.advance()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    models = {"mlp": {"type": "classification", "layers": "64,16,10"}, "once": {"task": "once:Once"}}
    env = {"MARK": str(tmp_path_factory.mktemp("mark") / "failed")}
    yield from running(tmp_path_factory, one_device(unique_name(), models, env=env), {"once.py": FAILS_ONCE})


def test_a_run_records_its_settings_and_is_resumed_with_them(cluster):
    plan_experiment(cluster, {"streams": [stream("s1", "mlp")]}, {"streams": [stream("s2", "once")]})
    settings = {"experiment.phases.p0.epochs": 3, "experiment.phases.p1.epochs": 2}
    failed = cluster.json("run", *(f"--set={key}={value}" for key, value in settings.items()), code=1)
    assert failed["code"] == "run_failed"
    assert failed["settings"] == settings and len(failed["phases"][0]["epoch_losses"]) == 3
    saved = yaml.safe_load((cluster.folder / failed["folder"] / "spec.yaml").read_text())
    assert [phase["epochs"] for phase in saved["experiment"]["phases"]] == [3, 2]

    with pytest.raises(UsageError, match="the seed"):
        cluster.project().run(resume=True, set={"experiment.seed": 9})
    resumed = cluster.project().run(resume=True)
    assert resumed.ok and resumed.record["settings"] == settings and resumed.phase("p1").planned == 2 * 57

    plain = cluster.project().run()
    assert plain.record["settings"] == {} and len(plain.phase("p0").epoch_losses) == 1


def test_a_saved_plan_keeps_its_settings_but_no_secret(cluster):
    plan_experiment(cluster, {"streams": [stream("s1", "mlp")]})
    secret = f"--set=env.TOKEN={SECRET}"
    cluster.cli("plan", "--set", "experiment.seed=5", secret, "--out", "plan.json")
    assert "Pass --set env.TOKEN" in cluster.cli("up", "--plan", "plan.json", code=2).stderr
    assert (
        "Drop --set experiment.seed" in cluster.cli("up", "--plan=plan.json", "--set=experiment.seed=6", code=2).stderr
    )
    record = cluster.json("up", "--plan", "plan.json", secret, "--run")
    assert record["seed"] == 5 and record["settings"] == {"experiment.seed": 5, "env.TOKEN": "(hidden)"}
    cluster.cli("report")
    page = (cluster.folder / record["folder"] / "report.html").read_text()
    assert re.search(r"seed: 5\b", page) and SECRET not in json.dumps(record)
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_runs_with_and_without_settings_differ_only_in_those(cluster, tmp_path):
    project = plan_experiment(cluster, {"streams": [stream("s1", "mlp")]}, batch_size=32).project()
    project.up()
    runs = [project.run(), project.run(set={"experiment.batch_size": 64})]
    changed = re.findall(
        r'<span class="(?:added|removed)">(.*?)<', write_report(runs, tmp_path / "two.html").read_text()
    )
    assert changed == ["-  batch_size: 32", "+  batch_size: 64"]


def test_a_setting_that_needs_up_says_to_pass_it_there(cluster):
    plan_experiment(cluster, {"streams": [stream("s1", "mlp")]})
    refusal = cluster.json("run", "--set", "env.MORE=1", code=1)
    assert refusal["code"] == "out_of_date" and "with the same --set" in refusal["error"]
