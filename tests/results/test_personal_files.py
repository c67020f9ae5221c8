"""The file of personal tensors, and the spread of scores."""

import math
import random
import struct

import pytest

from orchestrator.protocol.personal_files import PersonalTable, joined, split
from orchestrator.protocol.tensor_files import Stored, pack
from orchestrator.runtime.server.own_scores import spread


def tensors_for(values):
    """Each participant has one byte, twice."""
    return {
        "participants": Stored("I64", [len(values)], memoryview(struct.pack(f"<{len(values)}q", *values))),
        "start.body.x": Stored("U8", [2], memoryview(b"ss")),
        "body.x": Stored("U8", [len(values), 2], memoryview(b"".join(bytes([x, x]) for x in values.values()))),
    }


@pytest.mark.parametrize("seed", range(10))
def test_a_members_participants_are_handed_out_and_replaced_as_in_a_dictionary(seed):
    generator, own = random.Random(seed), range(seed % 3, 30, 3)
    old = {number: generator.randrange(256) for number in generator.sample(range(30), seed)}
    new = {number: generator.randrange(256) for number in generator.sample(own, seed // 2)}
    table = split(joined(pack({}), PersonalTable.read(tensors_for(old))))[1]
    assert table.of(own).tensors() == tensors_for({number: old[number] for number in sorted(old) if number in own})
    merged = {number: value for number, value in old.items() if number not in own} | new
    updated = table.updated(own, PersonalTable.read(tensors_for(new)))
    assert updated.tensors() == tensors_for(dict(sorted(merged.items())))


@pytest.mark.parametrize("lost", ["participants", "start.body.x", "body.x"])
def test_a_file_that_lacks_a_part_is_refused(lost):
    with pytest.raises(ValueError):
        PersonalTable.read({name: each for name, each in tensors_for({1: 2}).items() if name != lost})


def test_one_participant_has_no_spread_and_a_diverged_one_is_not_hidden():
    alone = spread([(0.5, 3)])
    assert (alone.deviation, alone.min, alone.p90, alone.weighted_mean) == (0, 0.5, 0.5, 0.5)
    diverged = spread([(1, 1), (math.nan, 1), (2, 1)])
    assert all(map(math.isnan, (diverged.mean, diverged.min, diverged.median, diverged.max)))
