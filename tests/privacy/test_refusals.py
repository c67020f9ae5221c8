"""What would get past the noise, and can be told from the spec."""

import json
import sys

import pytest

from orchestrator.compiler.build import check
from orchestrator.compiler.privacy.check import holdings_by_group
from orchestrator.domain.codec import to_json
from orchestrator.errors import DeployError, SpecError, UsageError
from orchestrator.protocol.tensor_files import Stored, pack
from orchestrator.spec.load import load_cluster
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.specs import resolve

SCALED = {"type": "scaling", "size": 2, "bounds": [0, 50]}
MODEL = {"type": "classification", "layers": [SCALED, 2]}
VALUES = {"type": "approximation", "layers": [SCALED, 1]}
SPENT = {"run": "r", "phase": "p", "group": "g", "noise": 1, "fraction": 1, "rounds": 3}
STOPS = {"validation": "every_round", "end": {"no_improvement": 2}}


def halves(first, second):
    return {"streams": [stream("s1", first, rows=[0, 20]), stream("s2", second, rows=[20, 40])]}


def compiled(workspace, *phases, model=MODEL, group=None, data=None, policy="round_robin", labels="01", **settings):
    for name, rows in (("digits.csv", 40), ("public.csv", 12)):
        workspace.write(name, "".join(f"{row},{rows},{labels[row % 2]}\n" for row in range(rows)))
    workspace.spec = one_device("private", {"m": model}, {"a": "m", "b": "m"})
    workspace.spec["sources"]["s1"]["policy"] = policy
    keys = {"strategy": "fedavg", "members": ["a", "b"], "privacy": {"clip": 1, "noise": 1}}
    workspace.spec["groups"] = {"fed": keys | (group or {})}
    phases = [{"rounds": 2, "streams": [stream("s1", "fed")]} | each for each in phases or [{}]]
    plan_experiment(workspace, *({key: x for key, x in each.items() if x} for each in phases), data=data, **settings)
    return check(load_cluster(workspace.path), needs_data=True)


@pytest.mark.parametrize(
    ("phases", "more", "words"),
    [
        ([], {"group": {"aggregate": "median"}}, "fed.aggregate"),
        ([], {"group": {"personal": ["*.bias"]}}, "fed.personal"),
        ([], {"group": {"stragglers": True}}, "fed.stragglers"),
        ([], {"model": MODEL | {"layers": "2,2"}}, "{type: scaling, size: 2, bounds: [0, 255]}"),
        ([], {"model": VALUES | {"layers": [SCALED, 1, "unscaling"]}}, "its unscaling layer"),
        ([], {"model": VALUES | {"layers": [SCALED, 1, "bounding"]}}, "its bounding layer"),
        ([], {"model": {"type": "ae_classifier", "layers": [SCALED, 2]}}, "running statistics"),
        ([], {"model": MODEL | {"loss": "weighted_se"}}, "weighted_se takes statistics"),
        ([{"loss": "normalized_se"}], {"model": VALUES}, "normalized_se takes statistics"),
        ([], {"labels": "xy"}, "would name the classes"),
        ([{"rounds": None}], {}, "give the phase `rounds`"),
        ([{"participant_holdout": 0.2}], {}, "scores on each participant's own rows"),
        ([{"end": {"loss_below": 0.1}}], {}, "goes by the training loss"),
        ([{"checkpoint": {"any": [{"no_improvement": 1}]}}], {}, "would choose weights"),
        ([STOPS], {}, "would choose weights"),
        ([STOPS | {"validation_data": "public.csv"}, {"data": "public.csv"}], {}, "would choose weights"),
        ([STOPS | {"validation_data": "./digits.csv"}], {}, "would choose weights"),
        ([], {"policy": "casting"}, "casts the same rows"),
        ([{"streams": [stream("s1", "a", rows=[0, 21]), stream("s2", "b", rows=[20, 40])]}], {}, "the same rows"),
        ([{}, {"split": {"shards": 1}}], {}, "rows that stay with one participant"),
        ([{}, {"split": {"shards": 1}, "data": "./digits.csv"}], {}, "rows that stay with one participant"),
        ([halves("a", "a"), halves("a", "b")], {}, "rows that stay with one participant"),
    ],
)
def test_it_is_refused_by_name(workspace, phases, more, words):
    with pytest.raises(SpecError) as refusal:
        compiled(workspace, *phases, **more)
    assert words in str(refusal.value) and "privacy" in str(refusal.value)


@pytest.mark.parametrize(
    ("phases", "more"),
    [
        ([{}, {"optimizer": "sgd"}], {"group": {"participants": 5}}),
        ([halves("a", "b"), halves("b", "a")], {}),
        ([], {"labels": "xy", "data": {"classes": ["x", "y"]}}),
        ([STOPS | {"validation_data": "public.csv"}], {}),
        ([{}, {"type": "prediction", "rounds": None}], {"data": {"holdout": 0.2}}),
        ([], {"model": VALUES | {"layers": [SCALED, 1, {"type": "unscaling", "bounds": [0, 9]}]}}),
    ],
)
def test_each_way_out_is_open(workspace, phases, more):
    assert compiled(workspace, *phases, **more).warnings() == []


@pytest.mark.parametrize(
    "phase",
    [
        {"type": "prediction", "rounds": None, "streams": [stream("s1", "a"), stream("s2", "b")]},
        {"validation": "every_round", "validation_data": "digits.csv"},
    ],
)
def test_scores_on_the_training_rows_are_said_not_to_be_covered(workspace, phase):
    [warning] = compiled(workspace, {}, phase).warnings()
    assert "p1 scores participants' own rows" in warning


@pytest.mark.parametrize(
    ("phase", "is_warned"),
    [
        ({"type": "prediction", "rounds": None, "split": None}, True),
        ({"validation": "every_round"}, True),
        ({"validation": "every_round", "validation_data": "public.csv"}, False),
    ],
)
def test_rows_that_are_held_out_of_a_split_by_a_column_are_still_participants_own(workspace, phase, is_warned):
    by_site = {"split": {"by": "site"}}
    workspace.write("sites.csv", "site,x,y,label\n" + "".join(f"{row // 20},{row},1,{row % 2}\n" for row in range(40)))
    data = {"path": "sites.csv", "holdout": 0.2}
    warnings = compiled(workspace, by_site, by_site | phase, data=data).warnings()
    assert any("p1 scores participants' own rows" in each for each in warnings) == is_warned


def test_first_weights_are_public_and_may_bring_the_scaling(workspace):
    def start_from(names, notes=None):
        tensors = dict.fromkeys(names.split(), Stored("F32", [2], memoryview(bytes(8))))
        workspace.write("first.safetensors", pack(tensors, notes))
        return compiled(workspace, model=MODEL | {"layers": "2,2", "weights": "first.safetensors"})

    assert "taken to be public" in start_from("body.scale.spread").warnings()[0]
    for names in ("body.dense.bias", ""):
        with pytest.raises(SpecError, match="its scaling layer"):
            start_from(names)
    [warning] = start_from("body.scale.spread", {"privacy": [SPENT]}).warnings()
    assert "do not say who held the rows of digits.csv" in warning
    for damaged in ([SPENT | {"rounds": -3}], [SPENT | {"noise": "x"}], [{}], 7):
        with pytest.raises(DeployError, match="is damaged where it says what privacy"):
            start_from("body.scale.spread", {"privacy": damaged})


def after_a_run(workspace, first, second):
    """Each is a phase, and the keywords of `compiled`. The second starts from weights that the first has saved."""
    workspace.write("sites.csv", "site,x,y,label\n" + "".join(f"{row // 20},{row},1,{row % 2}\n" for row in range(40)))
    before = compiled(workspace, first[0], **first[1])
    holdings = holdings_by_group(before.cluster, before.experiment, {})["fed"]
    workspace.write("first.safetensors", pack({}, {"privacy": [SPENT], "privacy_holdings": to_json(holdings)}))
    return compiled(workspace, second[0], model=MODEL | {"weights": "first.safetensors"}, **second[1])


@pytest.mark.parametrize(
    "second",
    [
        ({}, {"seed": 1}),
        ({}, {"group": {"participants": 5}}),
        ({}, {"data": {"holdout": 0.2}}),
        ({"split": {"shards": 1}}, {}),
    ],
)
def test_a_run_from_private_weights_must_split_the_rows_alike(workspace, second):
    with pytest.raises(SpecError, match=r"(?s)stay with one participant.*even among 2 with partition_seed 0"):
        after_a_run(workspace, ({}, {}), second)


@pytest.mark.parametrize(
    ("phase", "first", "second"),
    [
        ({}, {}, {"seed": 1, "partition_seed": 0, "group": {"participants": 2, "fraction": 0.5}}),
        ({}, {"data": {"shuffle": False}}, {"data": {"shuffle": False}, "seed": 1}),
        ({"split": {"by": "site"}}, {"data": {"path": "sites.csv"}}, {"data": {"path": "sites.csv"}, "seed": 1}),
    ],
)
def test_it_may_change_what_moves_no_row(workspace, phase, first, second):
    assert after_a_run(workspace, (phase, first), (phase, second)).warnings() == []


def test_two_sources_may_not_read_one_file_of_a_device(workspace):
    compiled(workspace)
    for source in workspace.spec["sources"].values():
        source["file"] = "/data/rows.csv"
    plan_experiment(workspace, {"rounds": 2, "streams": [stream("s1", "a"), stream("s2", "b")]})
    with pytest.raises(SpecError, match="s1 and s2 stream some of the same rows"):
        check(load_cluster(workspace.path))


def test_the_values_of_a_series_are_said_not_to_be_covered(workspace):
    scaling, unscaling = {"type": "scaling", "input": "2x1", "bounds": [0, 50]}, {"type": "unscaling", "bounds": [0, 1]}
    model = {"type": "forecasting", "layers": [scaling, {"type": "lstm", "size": 2}, 1, unscaling]}
    [warning] = compiled(workspace, model=model).warnings()
    assert "several participants of fed hold one value" in warning


def test_a_delta_that_could_give_a_participant_away_is_warned_of(workspace):
    privacy = {"clip": 1, "noise": 1, "delta": 0.05}
    assert compiled(workspace, group={"participants": 19, "privacy": privacy}).warnings() == []
    [warning] = compiled(workspace, group={"participants": 20, "privacy": privacy}).warnings()
    assert "Set `delta` well below 0.05" in warning


def test_a_missing_extra_is_named_before_any_device_is_reached(workspace, monkeypatch):
    compiled(workspace, {"rounds": 12345})
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    for verb in (workspace.project().plan, workspace.project().run, lambda: workspace.project().up(to_run=True)):
        with pytest.raises(UsageError, match=r"pip install 'deploy-orchestrator\[privacy\]'"):
            verb()
    assert json.loads(workspace.project().compile(workspace.folder / "out")[0].read_bytes())


def test_bounds_are_only_for_min_max(workspace):
    assert resolve(workspace, MODEL).layers[0].function == "min_max"
    with pytest.raises(SpecError, match="which are for min_max, not mean_std"):
        resolve(workspace, MODEL | {"layers": [SCALED | {"function": "mean_std"}, 2]})
