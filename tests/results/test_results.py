"""What a run leaves behind, the page made of it, and the Python API."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from orchestrator import DeployError, Project, RunResult, write_report
from testbed.materials import pytorch_folder
from tests.conftest import unavailable
from tests.support.experiments import running
from tests.support.studies import saved_run, spec_with
from tests.support.workspace import DIGITS, WEB_PLAYBOOK, digits_spec, is_running, web_spec

ROWS = np.loadtxt(DIGITS / "digits.csv", delimiter=",")
WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "sept é", "=1+7", "<img src=x onerror=f()>"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    spec = digits_spec(epochs=3)
    spec["experiment"]["data"]["path"] = "named.csv"
    spec["experiment"]["phases"][0]["validation"] = "every_epoch"
    named = pd.DataFrame(ROWS[:, :-1]).assign(y=WORDS[ROWS[:, -1].astype(int)]).to_csv(index=False, header=False)
    yield from running(tmp_path_factory, spec, {"named.csv": named})


@pytest.fixture(scope="module")
def result(shared):
    return shared.project().run()


@pytest.fixture(scope="module")
def browser():
    unavailable(not shutil.which("chromedriver") and "the report's tests need the chromium-driver package")
    options = webdriver.ChromeOptions()
    for option in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_folder_says_what_ran_with_what(shared, result):
    names = {path.name.partition("_")[0] for path in result.folder.iterdir()}
    assert names == {
        *["record.json", "spec.yaml", "dc", "conn", "exp", "models", "weights", "predictions", "tensorboard"]
    }
    assert (result.record["format"], result.record["seed"]) == (1, 0)
    assert any("torch" in each["packages"] for each in result.record["versions"]["devices"])
    assert RunResult.load(result.folder).phases == result.phases == shared.project().runs()[0].phases


def test_predictions_name_their_input_rows_and_agree_with_the_scores(result):
    found, test = result.predictions(), result.phase("test")
    assert len(found) == 359 and found.row.is_monotonic_increasing and "'=1+7" in set(found.label)
    found = found.replace("'=1+7", "=1+7")
    assert found.label.tolist() == WORDS[ROWS[found.row, -1].astype(int)].tolist()
    matrix = pd.crosstab(found.label, found.prediction).loc[list(test.classes), list(test.classes)].to_numpy()
    assert test.confusion == matrix.tolist() and test.accuracy == pytest.approx(matrix.trace() / 359)
    precision, recall = matrix.diagonal() / matrix.sum(axis=0), matrix.diagonal() / matrix.sum(axis=1)
    expected = np.column_stack([precision, recall, 2 * precision * recall / (precision + recall)])
    assert np.allclose([(each.precision, each.recall, each.f1) for each in test.classes.values()], expected)


def test_the_weights_load_in_plain_pytorch_with_their_scaling_and_class_names(result):
    found = result.predictions().replace("'=1+7", "=1+7")
    script = (
        "import json, sys, torch; from models.mlp import load; model = load('weights/fed.safetensors'); "
        "print(json.dumps([model.classes[n] for n in model.classify(model(torch.tensor(json.load(sys.stdin))))]))"
    )
    options = {"cwd": result.folder, "env": {"PYTHONPATH": str(pytorch_folder())}, "capture_output": True}
    done = subprocess.run(
        [sys.executable, "-BS", "-c", script], input=json.dumps(ROWS[found.row, :-1].tolist()), text=True, **options
    )
    assert done.stdout and json.loads(done.stdout) == found.prediction.tolist(), done.stderr


def test_batches_traffic_and_usage_add_up(result):
    train, links = result.phase("train"), {tuple(each["between"]): each for each in result.record["links"]}
    assert train.sources["s1"].batches == train.batches
    assert train.sources["s1"].workers == {name: each.batches for name, each in train.workers.items()}
    total = sum(phase.batches.done for phase in result.phases)
    assert links["r1", "r2"]["batches"] == result.routers["r2"].batches >= total
    assert links["c1", "r2"]["batches"] + links["c2", "r2"]["batches"] == links["r1", "s1"]["batches"]
    assert set(result.entities) == {"mainServer", "apiServer", "r1", "r2", "s1", "c1", "c2"}
    assert 10 << 20 < result.entities["r1"].peak_memory < 60 << 20 < result.entities["c1"].peak_memory
    assert result.entities["c1"].cpu_seconds > result.entities["apiServer"].cpu_seconds


def test_tensorboard_reads_the_curves(result):
    def points(run, tag):
        return [(x.step, x.value) for x in EventAccumulator(str(result.folder / run)).Reload().Scalars(tag)]

    train = result.phase("train")
    assert np.allclose(points("tensorboard/w1/train", "train/loss"), train.workers["w1"].curve)
    expected = [(each.iteration, each.accuracy) for each in train.validation["fed"]]
    assert len(expected) == 3 and np.allclose(points("tensorboard/fed/validation", "train/accuracy"), expected)


def test_results_convert_to_frames_and_display_in_a_notebook(shared, result):
    assert result.to_frame().set_index("name").loc["test", ["done", "lost"]].tolist() == [12, 0]
    for name in ("workers", "sources", "classes", "curves", "routers", "links", "entities", "timeline"):
        assert len(result.to_frame(name)), name
    status = shared.project().status()
    assert set(status.to_frame().state) == {"ready"} and "7 of 7 ready" in status._repr_html_()
    assert f"{result.phase('test').accuracy:.1%}" in result._repr_html_()


def test_the_report_works_offline_in_a_browser_and_text_stays_text(shared, result, browser):
    browser.get((shared.folder / shared.json("report", result.folder.name)["file"]).as_uri())
    sections = browser.find_elements("tag name", "section")
    order = ["outcome", "curves", "classes", "topology", "timeline", "details"]
    assert [each.get_attribute("id") for each in sections] == order
    assert f"{result.phase('test').accuracy:.1%}" in sections[0].text and WORDS[9] in sections[2].text
    assert all(each.find_element("tag name", "svg").size["height"] > 30 for each in sections[1::2][:2])
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not browser.find_elements("css selector", "img, script") and not browser.get_log("browser")
    browser.set_window_size(500, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_several_runs_are_compared_with_how_their_specs_differ(shared, result, browser, tmp_path):
    shared.spec["experiment"]["batch_size"] = 200
    other = shared.save().project().run()
    browser.get(write_report([result, other.folder], tmp_path / "both.html").as_uri())
    changed = [each.text.split() for each in browser.find_elements("css selector", "#specs .removed, #specs .added")]
    assert changed == [["-", "batch_size:", "32"], ["+", "batch_size:", "200"]]
    assert f"{other.phase('test').accuracy:.1%}" in browser.find_element("id", "outcome").text


def test_the_report_says_what_its_figures_are_of_and_clips_no_label(shared, result, browser, tmp_path):
    assert "Accuracy on held-out rows" in result._repr_html_()
    shared.spec["experiment"]["phases"][0] |= {"epochs": 30, "end": {"no_improvement": 2}}
    stopped = shared.save().project().run()
    stopped.record["without"] = ["edge9"]
    stopped.record["phases"][0]["workers"]["w1"]["curve"].append([120_000, 0.1])
    browser.get(write_report([stopped], tmp_path / "one.html").as_uri())
    text, train = browser.find_element("tag name", "main").text, stopped.record["phases"][0]
    best = next(x for x in train["validation"]["fed"] if x["iteration"] == train["best"]["fed"]["iteration"])
    assert "This run went without edge9" in text and "(figures of the last epoch)" in text
    assert f"Their validation: Loss {best['loss']:.4f}" in text and "Accuracy on rows set aside from training" in text
    assert browser.execute_script(
        "return [...document.querySelectorAll('.chart text')].every("
        "x => x.getBoundingClientRect().right <= x.ownerSVGElement.getBoundingClientRect().right)"
    )
    browser.get(write_report([result, stopped], tmp_path / "two.html").as_uri())
    text = browser.find_element("id", "outcome").text
    assert "without edge9" in text and "last epoch, not the weights kept" in text


@pytest.mark.parametrize("keys", [3, 4, 9])
@pytest.mark.parametrize("choices", [{}, {"target": 0.8}], ids=["one by one", "in rows"])
def test_a_comparison_of_many_settings_fits_its_page(browser, tmp_path, keys, choices):
    error = "phase train: w1 failed:\nTraceback (most recent call last):\n" + "  File mine.py\n" * 20 + "KeyError: 7"
    runs = []
    for number, outcome in enumerate([{}, {}, {"ok": False, "error": error}]):
        settings = {f"participant_holdout{key}": {"clip": number, "noise": 0.8} for key in range(keys)}
        spec = spec_with(**{key: str(value) for key, value in settings.items()})
        runs.append(saved_run(tmp_path, spec, 0, {1: 0.5 * number}, settings=settings, **outcome))
    browser.set_window_size(1200, 900)
    browser.get(write_report(runs, tmp_path / "page.html", **choices).as_uri())
    beyond = "return [...document.querySelectorAll('.scroll')].map(x => x.scrollWidth - x.clientWidth)"
    assert set(browser.execute_script(beyond)) == {0}
    assert f"participant_holdout{keys - 1}" in browser.find_element("id", "outcome").text
    assert "KeyError: 7" in browser.find_element("tag name", "main").text


def test_a_built_project_comes_down_however_its_block_ends(workspace):
    workspace.with_web()
    with pytest.raises(DeployError, match="is kept"):
        Project.build(web_spec(), workspace.path)
    with pytest.raises(ZeroDivisionError), Project.build(web_spec(), workspace.folder / "built.yaml") as project:
        pids = [each.pid for each in project.status().entities]
        raise ZeroDivisionError
    assert len(pids) == 4 and not any(map(is_running, pids))

    workspace.write("web.yaml", {"entities": WEB_PLAYBOOK["entities"] | {"api_server": {"command": ["false"]}}})
    with pytest.raises(DeployError, match="apiServer is not ready"), project:
        pytest.fail("the block must not run")
    assert {each.state for each in project.status().entities} == {"stopped"}
