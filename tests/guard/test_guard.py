"""The cluster against plain PyTorch, on seeded combinations of settings.

`DEPLOY_GUARD_CLUSTERS=14` draws 784 of them in place of the usual 112.
"""

import os
from pathlib import Path

import pytest

from testbed.partitions import shares
from tests.guard.draws import TEAMS, draw_cluster
from tests.support.experiments import as_if_killed, counts, running
from tests.support.workspace import unique_name

CLUSTERS, EXPERIMENTS = int(os.environ.get("DEPLOY_GUARD_CLUSTERS", "2")), 4
TOLERANCE = 2e-4


def model_of(team):
    model = {"type": "classification"} | team.model
    if team.layers is None:
        model["layers"] = [5, {"size": 6, "function": "tanh"}, 3]
    else:
        model |= {"factory": "habits:build", "args": {"layers": team.layers, "is_double": team.is_double}}
    return model | ({"task": "habits:Habit", "config": {"habit": team.habit}} if team.habit else {})


def group_of(team):
    strategy = "parameter_server" if "sync" in team.group else team.strategy
    return {"strategy": strategy, "members": team.members} | team.group


@pytest.fixture(scope="module", params=range(CLUSTERS))
def cluster(request, tmp_path_factory, torch):
    draws = draw_cluster(request.param, EXPERIMENTS)
    teams = [team for team, _ in draws]
    spec = {
        "name": unique_name(),
        "network": "trusted",
        "devices": {"box": {}},
        "sources": {f"s{n}": {"device": "box"} for n in range(3)} | {"cast": {"device": "box", "policy": "casting"}},
        "clients": {"c": {"device": "box", "workers": {name: f"m_{x.name}" for x in teams for name in x.members}}},
        "models": {f"m_{team.name}": model_of(team) for team in teams},
        "groups": {team.name: group_of(team) for team in teams if team.strategy != "alone"},
    }
    code = (Path(__file__).parent / "habits.py").read_text()
    for workspace in running(tmp_path_factory, spec, {"habits.py": code}):
        yield workspace, draws


def run(workspace, team, experiment):
    streams = [
        {key: value for key, value in stream.items() if key != "members"}
        | {"workers": [team.members[number] for number in stream["members"]]}
        for stream in experiment.streams
    ]
    training = {"name": "train", "type": "training", "streams": streams} | experiment.phase
    training |= {"split": experiment.split} if experiment.split else {}
    streamed = sorted({name for stream in streams for name in stream["workers"]})
    scored = team.members if team.strategy not in ("alone", "ensemble") else streamed
    test = {"name": "test", "type": "prediction", "streams": [{"source": "cast", "workers": scored}]}
    workspace.write("table.csv", "".join(",".join(f"{x:.9g}" for x in row) + "\n" for row in experiment.table))
    if experiment.group:
        workspace.spec["groups"][team.name] = group_of(team) | experiment.group
    workspace.spec["experiment"] = {
        "data": {"path": "table.csv", "holdout": 0.2, "shuffle": experiment.shuffle},
        "seed": experiment.seed,
        "batch_size": experiment.batch_size,
        "stall_timeout": 180,
        "phases": [training, test],
    }
    result = workspace.save().project().run()
    assert result.ok, result.error
    return result


def resumed_from_a_middle_checkpoint(workspace, result):
    resumed = workspace.project().run(resume=as_if_killed(workspace, result))
    assert resumed.ok, resumed.error
    return resumed


def tensors_of(result, name):
    from safetensors.torch import load_file

    return load_file(result.folder / f"weights/{name}.safetensors")


@pytest.mark.parametrize("number", range(EXPERIMENTS))
@pytest.mark.parametrize("place", range(len(TEAMS)), ids=TEAMS)
def test_the_weights_and_the_stopping_point_are_those_of_plain_pytorch(cluster, torch, place, number):
    from tests.guard.plain_trainer import train

    workspace, draws = cluster
    team, experiment = draws[place][0], draws[place][1][number]
    print(team, experiment, sep="\n")
    result = run(workspace, team, experiment)
    trained, scored = result.record["phases"]
    assert counts(trained) + trained["skipped"] == trained["planned"]
    resumed = resumed_from_a_middle_checkpoint(workspace, result) if experiment.resumes else result
    dealt = shares(result.folder, "train", team.name) if "shards" in (experiment.split or ()) else None
    for name, expected in train(team, experiment, dealt).items():
        members = [name] if name in team.members else team.members
        assert {trained["workers"][member]["iterations"] for member in members} == {expected.iterations}
        validations = trained["validation"].get(name, [])
        assert [each["iteration"] for each in validations] == [iteration for iteration, _ in expected.validations]
        assert [each["loss"] for each in validations] == pytest.approx(
            [x for _, x in expected.validations], abs=TOLERANCE
        )
        weights = tensors_of(result, name)
        for key, value in expected.weights.items():
            torch.testing.assert_close(
                weights[key], value, rtol=0, atol=TOLERANCE, msg=lambda text, key=key: f"{key}: {text}"
            )
        assert scored["workers"][members[-1]]["loss"] == pytest.approx(expected.test_loss, abs=TOLERANCE)
        torch.testing.assert_close(tensors_of(resumed, name), weights, rtol=0, atol=0)
    again = resumed.record["phases"][0]
    for key in ("epoch_losses", "samples", "groups", "batches"):
        assert again[key] == trained[key], key
    assert resumed.phases[0].validation == result.phases[0].validation  # but for their seconds
