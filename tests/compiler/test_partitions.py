"""Who gets which rows in a federated phase, and what is refused."""

import json
from collections import Counter

import numpy as np
import pytest

from orchestrator.compiler.experiment.holders import shares_by_group
from orchestrator.compiler.experiment.share_sizes import share_sizes
from orchestrator.datasets.cutting import Cutter
from orchestrator.domain.experiment import Split
from orchestrator.errors import SpecError
from orchestrator.nerlnet.exp import read_exp, write_exp
from orchestrator.results.recipe import Recipe
from orchestrator.runs.partition_files import partition_files
from orchestrator.runs.pieces import Pieces
from tests.support.experiments import stream
from tests.support.partitions import ONE_SOURCE, PAIRED, compiled, federation, numbered, saved, streamed

LABELS = np.repeat([0, 1, 2], [40, 15, 6])
TEST = {"type": "prediction", "rounds": None}
OWN = {"participant_holdout": 0.25}


@pytest.fixture
def space(workspace):
    workspace.spec = federation()
    workspace.write("rows.csv", numbered(LABELS))
    return workspace


def joined(shares):
    return [row for share in shares for row in share]


@pytest.mark.parametrize(
    ("keys", "data"),
    [
        ({}, {}),
        ({"end": {"no_improvement": 2}, "validation": "every_round"}, {"holdout": 0.2, "shuffle": False}),
        ({"split": {"shards": 2}}, {}),
        ({"split": {"dirichlet": 0.1}} | OWN, {"holdout": 0.2}),
    ],
)
def test_members_paired_streams_and_participants_get_the_same_shares(space, keys, data):
    members, paired = (saved(space, compiled(space, keys | {"streams": x}, data=data)) for x in (ONE_SOURCE, PAIRED))
    space.spec = federation(members=2, participants=4)
    checked = compiled(space, keys, data=data)
    trained, held, summary = saved(space, checked)
    assert members[:2] == paired[:2] == (trained, held)
    assert [each["worker"] for each in paired[2]["participants"]] == ["w1", "w2", "w3", "w4"]
    assert streamed(checked, "p0/s1") == joined(trained)
    assert checked.experiment.phases[0].streams[0].shares == tuple(map(len, trained))
    for rows, each in zip(trained, summary["participants"], strict=True):
        assert each["classes"] == Counter(map(str, LABELS[rows])) and each["rows"] == len(rows)


def test_held_out_rows_are_a_piece_of_their_own_and_count_in_no_statistics(space):
    checked = compiled(space, {"streams": PAIRED} | OWN)
    trained, held, _ = saved(space, checked)
    assert [streamed(checked, f"p0/s{n}/own") for n in (1, 2, 3, 4)] == held and list(map(len, held)) == [4] * 4
    [(feed, cuts)] = Pieces(checked, checked.experiment).trained.items()
    [measured] = Cutter(feed.dataset, 0).rows(cuts)
    assert measured[:, 0].tolist() == sorted(joined(trained)) == sorted(set(range(61)) - set(joined(held)))


def test_partition_seed_holds_the_shares_and_the_holdout_fixed(space):
    def rows(**seeds):
        checked = compiled(space, {"split": "shards"} | OWN, TEST, data={"holdout": 0.2}, **seeds)
        return saved(space, checked)[:2], streamed(checked, "p1/s1")

    usual, other = rows(seed=0), rows(seed=5)
    assert usual == rows(seed=5, partition_seed=0) and usual[0] != other[0] and usual[1] != other[1]


@pytest.mark.parametrize(
    ("group", "phases", "key", "words"),
    [
        ({"participants": 62}, [{}], "groups.fed.participants", "62 participants need a row each, and there are only"),
        ({"participants": 62}, [{"split": "dirichlet"}], "split", "there are only 61"),
        ({"participants": 31}, [{"split": {"shards": 2}}], "split", "31 shares of 2 shards need 62 rows"),
        ({"participants": 9}, [{"rounds": None}], "phases[0]", "who train when a round draws them"),
        ({"participants": 9}, [{"streams": PAIRED}], "streams[0]", "split one stream's rows"),
        ({"participants": 9}, [{"streams": [stream("s1", "w1")]}], "streams[0]", "must name all its members"),
        ({"participants": 9}, [{"streams": [stream("own", "fed")]}], "streams[0]", "stays on its device"),
        ({"participants": 9}, [{"streams": [stream("cast", "fed")]}], "streams[0]", "casts all its rows"),
        ({}, [{"split": {"shards": 2, "dirichlet": 1}}], "split", "two ways to split"),
        ({}, [OWN | {"rounds": None}], "participant_holdout", "is for fedavg groups in rounds"),
        ({}, [OWN | {"streams": [stream("cast", "fed")]}], "participant_holdout", "one share each"),
        ({}, [{}, OWN], "participant_holdout", "phase p0 trains on 16 rows that this holds out"),
        ({}, [OWN, OWN | {"split": "shards"}], "participant_holdout", "phase p1 trains on"),
    ],
)
def test_what_cannot_be_split_is_refused(space, group, phases, key, words):
    space.spec = federation(**group)
    space.spec["sources"] |= {
        "own": {"device": "hub", "file": "~/x.csv"},
        "cast": {"device": "hub", "policy": "casting"},
    }
    with pytest.raises(SpecError) as refusal:
        compiled(space, *phases)
    first = refusal.value.problems[0]
    assert first.key.endswith(key) and words in first.cause and first.fix


def test_a_resume_notices_other_shares_where_rows_are_held_out(space):
    def settings(members, **more):
        space.spec = federation(members)
        return Recipe.of(compiled(space, OWN, OWN, **more)).settings

    usual = settings(4)
    assert settings(3)["the split in phase p0"] != usual["the split in phase p0"]
    assert settings(4, partition_seed=1).keys() - usual.keys() == {"the partition's seed"}


def test_the_plan_tells_the_sizes_and_a_private_group_saves_none(space):
    [sizes] = share_sizes(compiled(space, OWN))
    assert sizes.describe() == (
        "In p0, the split among 4 participants of fed is even. Rows to train on: 11 to 12, median 11. Held out: 4 each."
    )
    space.spec = federation(privacy={"clip": 1, "noise": 1, "delta": 1e-5})
    space.spec["models"]["m"] = {"type": "nn", "layers": [2, 3], "loss": "cross_entropy"}
    assert not partition_files(compiled(space, {}))


def test_nothing_is_saved_of_a_file_on_a_device(space):
    space.spec["sources"]["own"] = {"device": "hub", "file": "~/x.csv"}
    checked = compiled(space, {"streams": [stream("own", "w1", "w2"), stream("s1", "w3", "w4")]})
    [phase] = checked.experiment.phases
    assert [share.worker for share in shares_by_group(checked.cluster, phase)["fed"]] == ["w3", "w4"]


def test_the_dirichlet_split_of_an_earlier_release_is_read(space):
    written = json.loads(json.dumps(write_exp(compiled(space, {}).experiment)))
    written["x_deploy"]["phases"][0]["data"]["skew"] = {"alpha": 0.5, "parts": 4, "rows": 61}
    assert read_exp(written).data.split == Split(4, 61, alpha=0.5)
