"""What `compression` may be, and what it cannot go with."""

import pytest

from orchestrator.domain.compression import Compression
from orchestrator.errors import SpecError
from tests.support.specs import checked
from tests.support.workspace import DIGITS

MODEL = {"type": "nn", "layers": [64, 10]}


def group_of(workspace, model=MODEL, **keys):
    groups = {"g": {"strategy": "fedavg", "members": ["m"], **keys}}
    compiled = checked(workspace, model, {"path": str(DIGITS / "digits.csv")}, {"rounds": 2}, groups=groups)
    return compiled.cluster.workers()["m"].group


@pytest.mark.parametrize(
    ("written", "meant"),
    [("INT8", Compression("int8")), ({"top_k": "2e-2"}, Compression("top_k", 0.02)), ("none", None), (None, None)],
)
def test_it_is_a_word_or_a_share(workspace, written, meant):
    assert group_of(workspace, compression=written).compression == meant


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"compression": "top_k"}, "needs the share"),
        ({"compression": {"top_k": 2}}, "0.25"),
        ({"compression": {"type": "int8", "top_k": 0.1}}, "both int8 and top_k"),
        ({"compression": "int4"}, "int8"),
        ({"compression": "int8", "strategy": "fedbuff"}, "for fedavg and parameter_server"),
        ({"compression": "int8", "privacy": {"clip": 1, "noise": 1}}, "past the `clip`"),
    ],
)
def test_what_could_not_act_or_be_right_is_refused_once(workspace, keys, words):
    with pytest.raises(SpecError) as caught:
        group_of(workspace, **keys)
    [problem] = caught.value.problems
    assert problem.key.startswith("groups.g.compression") and words in f"{problem.cause} {problem.fix}"
