"""Rounds, bytes and absences, from the events to the record, the terminal, the report and TensorBoard."""

import io

import pytest
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from orchestrator import RunResult, write_report
from orchestrator.cli.result_views import show_result
from orchestrator.cli.terminal import live_figures
from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.record import Batches, GroupRecord, PhaseRecord, RunAbout, Validation
from orchestrator.protocol.run_request import Earlier
from orchestrator.results.folder import RunFolder
from orchestrator.runs.record_fold import DeviceFindings, RecordFold

ABOUT = RunAbout(run="r", cluster="c", target="local", settings={"experiment.seed": "<b>"})
SENTENCES = [
    "w2 missed rounds 2-3, 5 of fed",
    "w3 missed round 6 of fed",
    "w3 was away at its end",
    "w3 was left out",
    "no worker that was present could predict 40 rows",
]


def phase(name, kind="training", **figures):
    return PhaseRecord(name=name, type=kind, complete=True, seconds=1, planned=9, batches=Batches(9, 9), **figures)


@pytest.fixture
def result(tmp_path):
    """A resumed run, whose first phase is the earlier run's."""
    points = [(10, 1, 0.25), (15, 1, 0.5), (30, 3, 0.75), (60, 6, 0.875)]
    validations = [
        Validation(iteration=i, epoch=0, round=r, bytes=100 * r, accuracy=a, loss=1 - a) for i, r, a in points
    ]
    warm = phase("warm", groups={"fed": GroupRecord(rounds=2, bytes_up=1000, bytes_down=2000)})
    fed = GroupRecord(rounds=6, bytes_up=3000, bytes_down=4000, missed={"w2": [(2, 3), (5, 5)], "w3": [(6, 6)]})
    happenings = [
        events.RunStarted(ABOUT, [], Earlier([warm], {}, [])),
        events.PhaseEnded(phase("train", groups={"fed": fed}, validation={"fed": validations}, absent=["w3"]), {}, []),
        events.PhaseEnded(phase("test", "prediction", absent=["w3"], unscored=40), {}, []),
        events.RunEnded(),
    ]
    fold = RecordFold(ABOUT)
    for number, event in enumerate(happenings, 1):
        fold.add(LoggedEvent.from_json(LoggedEvent(number, number / 2, event).to_json()))
    RunFolder(tmp_path / "r").finish(fold.final(DeviceFindings(), is_collected=True))
    return RunResult.load(tmp_path / "r")


def test_the_record_sums_each_group_over_the_phases(result):
    train = result.record["phases"][1]
    assert result.record["groups"] == {"fed": {"rounds": 8, "dropped": 0, "bytes_up": 4000, "bytes_down": 6000}}
    assert train["groups"]["fed"]["missed"] == {"w2": [[2, 3], [5, 5]], "w3": [[6, 6]]}
    assert [(each["round"], each["bytes"]) for each in train["validation"]["fed"]][-1] == (6, 600)
    assert result.to_frame("curves").query("figure == 'accuracy'")["round"].tolist() == [1, 1, 3, 6]


def test_a_line_of_progress_says_when_its_validation_was(result):
    train = result.record["phases"][1]
    assert live_figures(train) == ["validation accuracy 0.8750 at round 6"]
    assert live_figures(train | {"validation": {"w": [{"iteration": 7}]}}) == ["validation at iteration 7"]


def test_the_terminal_and_the_report_say_who_missed_what(result):
    terminal = io.StringIO()
    show_result(Console(file=terminal, width=200), result)
    page = write_report([result]).read_text()
    assert all(sentence in terminal.getvalue() and sentence in page for sentence in SENTENCES)
    assert "Group fed: 8 rounds, 4.0 kB up, 6.0 kB down" in terminal.getvalue()
    assert "--set experiment.seed=&#34;&lt;b&gt;&#34;" in page


def test_charts_and_tensorboard_have_the_last_validation_of_each_round(result, tmp_path):
    summaries = EventAccumulator(str(result.folder / "tensorboard/fed/validation")).Reload()
    by_round = [(each.step, each.value) for each in summaries.Scalars("train/accuracy_by_round")]
    assert by_round == [(1, 0.5), (3, 0.75), (6, 0.875)]
    assert [each.step for each in summaries.Scalars("train/accuracy")] == [10, 15, 30, 60]
    page = write_report([result]).read_text()
    assert "Accuracy on validation rows, train, by round" in page and "fed, validation: 0.75 at 3<" in page
    assert "Validation accuracy, train, by round" in write_report([result, result], tmp_path / "two.html").read_text()
