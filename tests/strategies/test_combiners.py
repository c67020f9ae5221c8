"""What a server makes of awkward rounds, and of a class's mistakes, without a cluster."""

import json
from types import SimpleNamespace

import pytest

from orchestrator.domain.topology import Aggregation, Group
from orchestrator.runtime.aggregation.memory_limit import WithinMemory, most_bytes
from orchestrator.runtime.host import RuntimeFault
from tests.support.workspace import ROOT

OWN = "tests.strategies.own_aggregates"
NAN = float("nan")


def order_for(aggregate, **group):
    worker = SimpleNamespace(group=Group("fed", "fedavg", 1, aggregate=aggregate, **group))
    return SimpleNamespace(
        worker=worker, team=SimpleNamespace(seed=0, phase=SimpleNamespace(name="p"), members="abcde")
    )


def round_of(torch, *gradients):
    """Each participant moves all six numbers of one tensor alike."""
    from orchestrator.runtime.aggregation.combiner import CollectedRound, ParticipantUpdate

    updates = [ParticipantUpdate(n, 10, {"gw": torch.full([6], float(x))}, {}) for n, x in enumerate(gradients)]
    return CollectedRound(1, updates, {"w": torch.ones(6)}, {"w": [2, 3]}, [])


@pytest.mark.parametrize(
    ("aggregate", "gradients", "expected"),
    [
        (Aggregation("median"), [1, NAN, 2, 4, 9], 3),
        (Aggregation("trimmed_mean"), [1, NAN, 2, 4, 9], 4),
        (Aggregation("trimmed_mean", share=0.4), [1, float("inf"), 2, 4, 90], 3),
        (Aggregation("krum", faulty=1), [1, NAN, 2, 4, 9], 2),
        (Aggregation("krum", faulty=1, keep=4), [NAN, NAN, NAN, NAN, 9], 9),
    ],
)
def test_an_update_that_is_not_finite_counts_among_the_faulty(torch, aggregate, gradients, expected):
    from orchestrator.runtime.aggregation.robust import RobustCombiner

    notices = []
    combiner = RobustCombiner(order_for(aggregate), notices.append)
    assert combiner.combine(round_of(torch, *gradients))["gw"].tolist() == [expected] * 6
    assert "in round 1, which is not finite" in notices[0]
    with pytest.raises(RuntimeFault, match="no update of round 1 is finite"):
        combiner.combine(round_of(torch, *[NAN] * 5))


def test_a_round_that_absences_make_too_small_changes_nothing_and_is_named_ever_more_rarely(torch):
    from orchestrator.runtime.aggregation.robust import RobustCombiner

    notices = []
    combiner = RobustCombiner(order_for(Aggregation("krum", faulty=1), min_members=3), notices.append)
    assert [combiner.combine(round_of(torch, 1, 2, 3, 4)) for _ in range(5)] == [{}] * 5
    told = "kept the weights as they were: krum needs 5 updates, and round 1 had 4"
    assert notices == [told, f"{told} (2 times so far)", f"{told} (4 times so far)"]


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("Mistaken", {"mistake": "name"}, r"line \d+: Mistaken.combine in round 1 returned 'weight', which is not in"),
        ("Mistaken", {"mistake": "nan"}, "returned numbers that are not finite for w"),
        ("Mistaken", {"mistake": "nothing"}, "returned None"),
        ("Mistaken", {"mistake": "keeps"}, "keeps a value of the type Random in self.state"),
        ("Mistaken", {"choice": [1, 5]}, r"line \d+: Mistaken.select .* participant 5, and the group's are 0 to 4"),
        ("Mistaken", {"choice": [-1]}, "chose participant -1, and the group's"),
        ("Mistaken", {"choice": [2]}, "participant 2, who has no rows or is away"),
        ("Mistaken", {"choice": [1, 1]}, "chose participant 1 twice"),
        ("Mistaken", {"choice": ["w1"]}, "chose a value of the type str"),
        ("Mistaken", {"choice": [True, False]}, "chose a value of the type bool"),
        ("Mistaken", {"choice": 1}, "returned a value of the type int"),
        ("Absent", {}, "has no class Absent"),
        ("Misspelt", {}, "has neither `select` nor `combine`"),
        ("LikeFlower", {}, r"line \d+: LikeFlower.combine cannot be called"),
        ("WithArguments", {}, r"line \d+: WithArguments.__init__ cannot be called.*self.config"),
    ],
)
def test_a_classs_mistake_is_named(torch, name, config, words):
    from orchestrator.runtime.aggregation.own_combiner import OwnCombiner
    from orchestrator.runtime.aggregation.selector import SeededSelector

    aggregate = Aggregation(f"{OWN}:{name}", config=json.dumps({"mistake": ""} | config))
    with pytest.raises(RuntimeFault, match=words):
        combiner = OwnCombiner(order_for(aggregate), print)
        combiner.selector(SeededSelector("", 2)).select(0, [0, 1, 3])
        combiner.combine(round_of(torch, 1, 2))


def test_the_updates_of_a_round_may_take_half_of_the_memory():
    from orchestrator.runtime.aggregation.selector import SeededSelector

    group = Group("fed", "fedavg", 1, aggregate=Aggregation("median"))
    selector = WithinMemory(SeededSelector("", 5), group, update_bytes=lambda: most_bytes() // 4)
    assert selector.select(0, range(4)) == [0, 1, 2, 3]
    with pytest.raises(RuntimeFault, match=r"median needs .* for the 5 updates of a round, and the server of fed"):
        selector.select(0, range(5))


def test_a_class_may_answer_in_arrays_and_use_our_names_for_its_own_ends(torch):
    from orchestrator.runtime.aggregation.own_combiner import OwnCombiner
    from orchestrator.runtime.aggregation.selector import SeededSelector

    combiner = OwnCombiner(order_for(Aggregation(f"{OWN}:InArrays")), print)
    assert combiner.selector(SeededSelector("", 2)).select(0, range(5)) == [1, 4]
    assert combiner.combine(round_of(torch, 1, 2))["gw"].tolist() == [-2, -3, -4, 1, 0, -1]


def test_the_class_in_the_docs_clips_and_takes_turns(torch, tmp_path, monkeypatch):
    from orchestrator.runtime.aggregation.own_combiner import OwnCombiner
    from orchestrator.runtime.aggregation.selector import SeededSelector

    code = (ROOT / "docs/aggregation.md").read_text().partition("```python")[2].partition("```")[0]
    (tmp_path / "documented_aggregate.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    aggregate = Aggregation("documented_aggregate:Clipped", config=json.dumps({"length": 2 * 6**0.5}))
    combiner = OwnCombiner(order_for(aggregate), print)
    selector = combiner.selector(SeededSelector("", 2))
    assert [selector.select(finished, range(5)) for finished in (0, 1)] == [[0, 2, 4], [1, 3]]
    assert combiner.combine(round_of(torch, 1, 50))["gw"].tolist() == pytest.approx([1.5] * 6)
