"""The keys that count in rounds: whatever is written is read as written, or refused with its place and a fix."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.domain.triggers import Trigger
from orchestrator.errors import SpecError
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from tests.support.drawn import reuses_folder
from tests.support.workspace import digits_spec

MEMBERS = 2
counts = st.integers(1, 4)
triggers = st.one_of(
    st.just("every_round"),
    st.fixed_dictionaries({"every_rounds": counts}),
    st.fixed_dictionaries({"max_rounds": counts}),
)
groups = st.fixed_dictionaries(
    {"strategy": st.sampled_from(["fedavg", "fedavg", "fedbuff", "parameter_server", "ensemble"])},
    optional={"local_epochs": counts, "min_members": st.integers(1, MEMBERS + 1)},
)
phases = st.fixed_dictionaries(
    {},
    optional={"rounds": counts, "epochs": counts, "validation": triggers, "checkpoint": triggers, "end": triggers},
)


def compiled(workspace, group_keys, phase_keys):
    """The group and the training phase, as a device reads them from the documents."""
    spec = digits_spec()
    spec["groups"]["fed"] = {"members": "w"} | group_keys
    training = spec["experiment"]["phases"][0]
    del training["epochs"]
    training.update(phase_keys)
    paths = workspace.with_digits(spec).project().compile(workspace.folder / "out")
    dc, conn, exp = (json.loads(path.read_bytes()) for path in paths[:3])
    return read_topology(dc, conn).workers()["w1"].group, read_exp(exp).phases[0]


def as_trigger(written):
    if written is None:
        return None
    return Trigger(every_rounds=1) if written == "every_round" else Trigger(**written)


@reuses_folder
@given(groups, phases)
def test_any_combination_is_compiled_as_written_or_refused(workspace, group_keys, phase_keys):
    try:
        group, phase = compiled(workspace, group_keys, phase_keys)
    except SpecError as error:
        for problem in error.problems:
            assert problem.key.startswith(("groups.fed", "experiment.phases[0]")) and problem.fix
        return
    assert group.strategy == group_keys["strategy"]
    assert group.local_epochs == group_keys.get("local_epochs")
    assert (group.min_members or MEMBERS) == group_keys.get("min_members", MEMBERS)
    assert phase.rounds == phase_keys.get("rounds")
    assert not {"rounds", "epochs"} <= phase_keys.keys()
    assert phase.controls.validate == as_trigger(phase_keys.get("validation"))
    assert phase.controls.checkpoint == as_trigger(phase_keys.get("checkpoint"))
    assert phase.controls.end == as_trigger(phase_keys.get("end"))


@pytest.mark.parametrize("strategy", ["fedavg", "fedbuff", "FedBuff", "fed-buff"])
@pytest.mark.parametrize("word", ["every_round", "Every-Round", "every round"])
def test_the_words_are_read_however_they_are_spelt(workspace, strategy, word):
    group_keys = {"strategy": strategy, "local_epochs": "02", "min_members": "1"}
    group, phase = compiled(workspace, group_keys, {"rounds": "010", "validation": word})
    assert (group.strategy, group.local_epochs, group.min_members) == (strategy.lower().replace("-", ""), 2, 1)
    assert (phase.rounds, phase.controls.validate) == (10, Trigger(every_rounds=1))


@pytest.mark.parametrize("value", [0, -1, 1.5, "50%", "all", True, [2]])
@pytest.mark.parametrize("key", ["local_epochs", "min_members", "rounds", "every_rounds", "max_rounds"])
def test_what_is_no_count_is_one_mistake_at_its_key(workspace, key, value):
    group_keys = {"strategy": "fedavg"}
    phase_keys = {"rounds": 4}
    if key in ("local_epochs", "min_members"):
        group_keys[key] = value
    elif key == "rounds":
        phase_keys[key] = value
    else:
        phase_keys["end"] = {key: value}
    with pytest.raises(SpecError) as caught:
        compiled(workspace, group_keys, phase_keys)
    [problem] = caught.value.problems
    assert problem.key.endswith(f".{key}") and problem.fix
