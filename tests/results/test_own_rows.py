"""How the report and the terminal show participants' own scores."""

import io
import json
import re

from rich.console import Console

from orchestrator import compare_runs, write_report
from orchestrator.cli.result_views import show_result
from orchestrator.domain.codec import fields_to_json
from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.partitions import ParticipantRows, Partition
from orchestrator.protocol.record import Batches, GroupRecord, PhaseRecord, RunAbout, Validation
from orchestrator.results.folder import RunFolder
from orchestrator.results.study.finding import find
from orchestrator.runs.record_fold import DeviceFindings, RecordFold
from orchestrator.runtime.server.own_scores import Scored, as_csv, summarised


def saved_run(folder, **figures):
    about = RunAbout(run="r", cluster="c", target="local")
    phase = PhaseRecord(name="train", type="training", complete=True, seconds=1, planned=9, **figures)
    fold = RecordFold(about)
    for number, event in enumerate([events.PhaseEnded(phase, {}, []), events.RunEnded()], 1):
        fold.add(LoggedEvent(number, number, event))
    return RunFolder(folder).finish(fold.final(DeviceFindings(), is_collected=True))


def listed(folder, scored, values):
    """The cells of the report's table of participants."""
    shares = [ParticipantRows(number, 5, 1, {}, value=value) for number, value in enumerate(values)]
    partition = Partition(1, "train", "fed", "data.csv", "{by: hospital}", 0, (), shares)
    RunFolder(folder).store("participants/train/fed.csv", [as_csv(scored)])
    RunFolder(folder).store("partitions/train/fed.json", [json.dumps(fields_to_json(partition)).encode()])
    result = saved_run(folder, batches=Batches(9, 9), groups={"fed": GroupRecord(own_rows=summarised(scored))})
    table = write_report([result]).read_text().partition("<th>Participant</th>")[2].partition("</table>")[0]
    return re.findall("<td>(.*?)</td>", table)


def test_the_report_names_each_participant_by_its_value(tmp_path):
    """The second has no held-out row, so the third's line is not at its number."""
    scored = [Scored(0, 20, {"loss": 0.5, "accuracy": 0.65}), Scored(2, 1, {"loss": 0.25})]
    cells = listed(tmp_path, scored, ["<East>", "North", "West"])
    assert cells == ["&lt;East&gt;", "20", "0.5000", "65.0%", "West", "1", "0.2500", ""]


def test_the_report_does_not_list_many_participants(tmp_path):
    assert not listed(tmp_path, [Scored(number, 1, {"loss": 0.5}) for number in range(21)], "x" * 21)


def test_a_phase_without_a_batch_says_nothing_of_how_rows_were_scored(tmp_path):
    for batches in (0, 9):
        result = saved_run(tmp_path / str(batches), batches=Batches(batches, batches), personal=["fed"])
        screen = io.StringIO()
        show_result(Console(file=screen, width=200), result)
        for text in (screen.getvalue(), write_report([result]).read_text()):
            assert ("each row was scored" in text) == bool(batches)


def test_a_comparison_draws_the_mean_on_own_rows_and_holds_it_against_a_target(tmp_path):
    def validation(number, *accuracies):
        own = summarised([Scored(each, 1 + each, {"accuracy": value}) for each, value in enumerate(accuracies)])
        return Validation(iteration=number, epoch=0, round=number, accuracy=0.125, own_rows=own)

    validations = [validation(1, 0.25, 0.75), validation(2, 0.5, 1.0)]
    result = saved_run(tmp_path, batches=Batches(9, 9), validation={"fed": validations})
    score = "own_rows.accuracy.mean"
    study = compare_runs([result], score=score, target=0.7)
    assert [line[score] for line in study.point_lines() if line["curve"] == "run"] == [0.5, 0.75]
    assert study.table[0].target.reached == [2]
    assert compare_runs([result], target=0.7).table[0].target.reached == []
    assert "Mean accuracy on own rows, train, by round" in write_report([result], target=0.7).read_text()


def test_a_sweeps_table_stands_for_its_sweep(tmp_path):
    for name in ("sweep.json", "table.csv"):
        (tmp_path / name).touch()
    assert find(tmp_path / "table.csv").only_sweep == tmp_path
