"""The file of personal tensors, and the spread of scores."""

import math
import random

import pytest

from orchestrator.protocol import personal_files
from orchestrator.protocol.tensor_files import Stored, pack, unpack
from orchestrator.runtime.server.own_scores import spread


def tensors_for(generator, owners):
    kinds = {f"body.t{n}": (generator.choice(["F32", "I64"]), [generator.randrange(3)] * n) for n in range(3)}
    return {
        f"personal/{owner}/{name}": Stored(
            dtype, shape, memoryview(generator.randbytes(math.prod(shape) * int(dtype[1:]) // 8))
        )
        for owner in owners
        for name, (dtype, shape) in kinds.items()
    }


@pytest.mark.parametrize("seed", range(10))
def test_stacking_loses_nothing_and_a_cut_file_is_refused(seed):
    generator = random.Random(seed)
    personal = tensors_for(generator, ["start", *generator.sample(range(100_000), seed)])
    file = personal_files.stacked(personal)
    assert personal_files.unstacked(file) == personal
    with pytest.raises(ValueError):
        personal_files.unstacked(file[: generator.randrange(len(file))])


def test_a_member_is_handed_no_other_participants_tensors():
    personal = tensors_for(random.Random(0), ["start", 0, 1, 2, 10])
    handed = unpack(personal_files.Handout(personal).added_to(pack({}), range(1, 12, 3)))[0]
    assert {key.split("/")[1] for key in handed} == {"start", "1", "10"}


def test_one_participant_has_no_spread_and_a_diverged_one_is_not_hidden():
    alone = spread([(0.5, 3)])
    assert (alone.deviation, alone.min, alone.p90, alone.weighted_mean) == (0, 0.5, 0.5, 0.5)
    diverged = spread([(1, 1), (math.nan, 1), (2, 1)])
    assert all(map(math.isnan, (diverged.mean, diverged.min, diverged.median, diverged.max)))
