"""Many runs in one table, figure or page. The numbers are checked against NumPy, or worked out in the test."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest

from orchestrator import DeployError, compare_runs, write_report
from orchestrator.protocol.record import Batches, GroupRecord, GroupTotals, PhaseRecord
from orchestrator.results.study.cells import shown_table
from orchestrator.runtime.server.own_scores import Scored, summarised
from tests.support.studies import saved_run, spec_with

SHARDS = {"shards": 2}
ACCURACIES = [0.91, 0.73, 0.8]
# They stop at different rounds, and the last validates at other ones.
CURVES = [{1: 0.1, 2: 0.4, 3: 0.9, 4: 0.7, 5: 0.95}, {1: 0.2, 2: 0.3, 3: 0.5, 4: 0.8}, {2: 0.2, 6: 0.6}]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    saved_run(folder, spec_with(), 0, {1: 0.99}, 0.01)  # its seed is run again
    for seed, curve in enumerate(CURVES):
        saved_run(folder, spec_with(), seed, curve, ACCURACIES[seed])
    saved_run(folder, spec_with(split=SHARDS), 0, {1: 0.1, 2: 0.2})
    saved_run(folder, spec_with(split=SHARDS), 1, {1: 0.99}, 0.99, ok=False, error="it broke")
    return sorted(folder.iterdir())


def test_runs_that_differ_only_in_seed_share_a_row_and_each_seed_counts_once(runs):
    study = compare_runs([*runs, runs[1]])
    even, shards = study.table
    assert [study.name(row) for row in study.table] == ["split=even", "split={shards: 2}"]
    assert (even.runs, even.planned, even.seeds, shards.runs, shards.planned) == (3, 3, [0, 1, 2], 1, 2)
    for key, values in (("test.accuracy", ACCURACIES), ("train.validation.accuracy", [0.95, 0.8, 0.6])):
        found = even.scores[key]
        assert [found.mean, found.std, found.n] == pytest.approx([np.mean(values), np.std(values, ddof=1), 3])
    assert (shards.scores["test.accuracy"].mean, shards.scores["test.accuracy"].std) == (0.5, None)
    assert "1 run failed" in study.notes()[0] and "same settings and seed" in study.notes()[1]


def test_two_groups_scores_on_own_rows_have_different_titles(tmp_path):
    own = GroupRecord(own_rows=summarised([Scored(0, 4, {"accuracy": 0.5})]))
    common = {"complete": True, "seconds": 1, "planned": 1, "batches": Batches(1, 1)}
    phase = PhaseRecord(name="train", type="training", groups={"a": own, "b": own}, **common)
    measures = compare_runs(saved_run(tmp_path, spec_with(), 0, {}, phases=[phase])).measures
    titles = [each.title for each in measures if each.key.endswith("accuracy.mean")]
    assert titles == ["Accuracy on own rows, train a", "Accuracy on own rows, train b"]


def test_the_same_spec_with_other_code_is_another_row(tmp_path):
    def run(seed, code):
        parts = {"settings": {"the file mine.py": code, "the seed": str(seed)}}
        return saved_run(tmp_path, spec_with(), seed, {}, ingredients=parts)

    table = compare_runs([run(0, "a"), run(1, "a"), run(2, "b")]).table
    assert [(list(row.settings), row.seeds) for row in table] == [(["code"], [0, 1]), (["code"], [2])]


@pytest.mark.parametrize(
    ("by", "unit", "places", "values"),
    [
        ("round", "rounds", [2, 3, 4], [[0.4, 0.9, 0.7], [0.3, 0.5, 0.8], [0.2, 0.3, 0.4]]),
        ("bytes", "bytes", [2000, 3000, 4000], [[0.4, 0.9, 0.7], [0.3, 0.5, 0.8], [0.2, 0.3, 0.4]]),
        ("time", "seconds", [2, 3, 4, 5], [[0.4, 0.9, 0.7, 0.95], [0.2, 0.25, 0.3, 0.4]]),
    ],
)
def test_a_band_spans_only_what_all_its_runs_cover(runs, by, unit, places, values):
    lines = compare_runs(runs[1 : 1 + len(values)], by=by).point_lines()
    band = [line for line in lines if line["curve"] == "mean"]
    assert [line[unit] for line in band] == places and {line["n"] for line in band} == {len(values)}
    assert np.allclose([line["accuracy"] for line in band], np.mean(values, axis=0))
    assert np.allclose([line["std"] for line in band], np.std(values, axis=0, ddof=1))
    assert [line["interpolated"] for line in band] == [0, 1, 1 if by != "time" else 0, 1][: len(places)]
    assert [line["accuracy"] for line in lines if line["seed"] == 0] == list(CURVES[0].values())


def test_a_split_by_a_column_is_not_other_data_and_a_resumed_run_has_no_seconds(tmp_path):
    def run(split, data, **fields):
        parts = {"entities": {"the data of s in phase train": data}}
        return saved_run(tmp_path, spec_with(split=split), 0, {}, ingredients=parts, **fields)

    runs = [run("even", "a"), run({"by": "site"}, "b", resumes="earlier")]
    study = compare_runs(runs)
    assert list(study.keys.values()) == ["split"] and ["seconds" in row.scores for row in study.table] == [True, False]
    assert "data" in compare_runs([*runs, run("even", "c")]).keys


def test_runs_that_share_no_stretch_have_no_mean(runs):
    assert {line["curve"] for line in compare_runs(runs[1:4], by="time").point_lines()} == {"run"}


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({"target": 0.5}, ([3, 3, 6], [], 4, 3**0.5, 3)),
        ({"target": 0.8}, ([3, 4], [6], None, None, 4)),
        ({"target": 0.92}, ([5], [4, 6], None, None, None)),
        ({"target": 0.5, "score": "loss", "by": "time"}, ([3, 6, 18], [], 9, 63**0.5, 6)),
    ],
)
def test_rounds_to_a_target_have_a_mean_only_if_every_run_reached_it(runs, choices, expected):
    found = compare_runs(runs, where={"split": "even"}, **choices).table[0].target
    assert (found.reached, found.missed) == expected[:2]
    assert (found.mean, found.std, found.median) == pytest.approx(expected[2:])


def test_a_median_that_a_short_run_could_change_is_not_given(tmp_path):
    runs = [saved_run(tmp_path, {}, seed, curve) for seed, curve in enumerate([{3: 0.9}, {9: 0.9}, {2: 0.1}])]
    assert compare_runs(runs, target=0.8).table[0].target.median is None


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"target": 85}, "Write 85% as 0.85"),
        ({"score": "acuracy"}, "did you mean 'accuracy'"),
        ({"where": ["lr=1"]}, "use one of experiment.phases.train.split"),
        ({"where": ["split={shards: 3}"]}, "They have: even; {shards: 2}"),
    ],
)
def test_a_choice_that_the_runs_cannot_meet_is_refused(runs, choices, message):
    with pytest.raises(DeployError, match=re.escape(message)):
        compare_runs(runs[3:5], **choices)


def private_run(folder, seed, epsilon, delta=1e-5):
    groups = {"fed": GroupTotals(epsilon=epsilon, delta=delta)}
    run = saved_run(folder, spec_with(delta=delta), seed, {1: 0.5, 2: 0.9}, groups=groups)
    record = json.loads((run / "record.json").read_text())
    for validation in record["phases"][0]["validation"]["fed"]:
        validation["seconds"] = None
    (run / "record.json").write_text(json.dumps(record))
    return run


def test_a_missing_curve_comes_with_its_reason(tmp_path):
    private = private_run(tmp_path, 0, 1.0)
    runs = [private, saved_run(tmp_path, spec_with(), 0, {1: 0.9}), saved_run(tmp_path, spec_with(lr=1), 0, {})]
    page = write_report(runs, tmp_path / "page.html", by="time", target=0.8).read_text()
    assert "(0 of 1 run: privacy withholds the times)" in page and "(0 of 1 run: no validation in train)" in page
    assert "Not held against the target: 2 runs (privacy withholds the times; no validation in train)." in page
    with pytest.raises(DeployError, match=r"\(privacy withholds the times\). Use one of round, iteration, bytes"):
        compare_runs(private, by="time")


def test_the_table_never_shows_less_than_a_runs_epsilon_and_names_its_delta(tmp_path):
    runs = [private_run(tmp_path, seed, epsilon) for seed, epsilon in enumerate([5.18241, 5.18241, 6.001])]

    def shown(chosen):
        table = shown_table(compare_runs(chosen))
        return table.rows[0][table.titles.index("Epsilon")].text

    assert (shown(runs[:2]), shown(runs)) == ("5.19", "up to 6.01")
    assert "at delta 1e-05." in compare_runs(runs).notes()[0]
    assert "own delta" in compare_runs([*runs, private_run(tmp_path, 0, 3, delta=1e-3)]).notes()[0]


def test_comparisons_say_which_scores_are_of_personal_models_and_a_counter_is_no_epsilon(tmp_path):
    common = {"complete": True, "seconds": 1, "planned": 1, "batches": Batches(1, 1)}
    phase = PhaseRecord(name="test", type="prediction", personal=["fed"], counters={"epsilon": 1}, **common)
    runs = [saved_run(tmp_path, spec_with(), 0, {}), saved_run(tmp_path, spec_with(lr=1), 0, {}, phases=[phase])]
    (note,) = compare_runs(runs).notes()
    assert "personal tensors" in note and not compare_runs(runs[0]).notes()
    assert "Run 2: fed has personal tensors" in write_report(runs, tmp_path / "page.html").read_text()


def test_text_stays_text_in_the_csv_and_a_file_of_the_users_is_kept(tmp_path):
    texts = ["=1+1", "@x", 'a,"b"\rc', "-é", -0.5]
    runs = [saved_run(tmp_path, {"note": text}, 0, {}) for text in texts]
    table = write_report(runs[:2], tmp_path / "table.csv")
    with write_report(runs, table).open(newline="", encoding="utf-8") as file:
        assert [line["note"] for line in csv.DictReader(file)] == ["'=1+1", "'@x", 'a,"b"\rc', "'-é", "-0.5"]
    table.write_text("mine")
    with pytest.raises(DeployError, match="so it is kept"):
        write_report(runs[:1], table)


def test_the_command_writes_a_figure_with_its_numbers(runs, workspace):
    odd = saved_run(workspace.folder, spec_with(split="$\\nonsense$ <b>"), 0, {1: 0.3})
    done = workspace.cli("report", *runs, odd, "--target", "0.8", "--out", "paper/figure.pdf")
    assert re.search(r"even +3 +81.33 ± 9.07%.* median 4; 1 of 3 not within 6", done.stdout)
    assert re.search(r"2} +1 of 2 +50.00%.* not within 2", done.stdout)
    figure = (workspace.folder / "paper/figure.pdf").read_bytes()
    assert figure.startswith(b"%PDF") and b"/FontFile2" in figure and b"/Type3" not in figure
    points = pd.read_csv(workspace.folder / "paper/figure.points.csv")
    assert points.query("curve == 'mean' and n == 3").accuracy.tolist() == pytest.approx([0.3, 1.7 / 3, 1.9 / 3])

    from orchestrator.results.study.figure import draw_figure

    (axes,) = draw_figure(compare_runs(runs[1:4])).axes
    *ends, mean = (line.get_xydata() for line in axes.lines)
    assert np.allclose(mean, [[2, 30], [3, 170 / 3], [4, 190 / 3]])
    assert len(ends) == 4 and np.allclose(ends[-1], [[4, 40], [6, 60]])
    assert np.allclose(sorted({y for x, y in axes.collections[0].get_paths()[0].vertices if x == 2}), [20, 40])
