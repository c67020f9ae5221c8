"""A secret stays hidden in long errors, in the names that a task chooses, and from `fetch`."""

import re
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent.masking import Mask
from orchestrator.protocol.env_values import hide_values, shortened
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.workspace import unique_name

ENV = {"env": {"TOKEN": {"from_env": "MY_TOKEN"}, "PLAIN": "written-out-in-the-spec"}}
CARELESS_TASK = """
import os

class Careless:
    def train(self, context):
        token = os.environ["TOKEN"]
        if context.config.get("fails"):
            raise RuntimeError("401 for " + token * 500 + os.environ["PLAIN"] * 500)
        context.add_counter(f"calls_{token}", 2)
        context.set_counter(f"last_{token}", 3)
        context.create(token, [1.0])
        context.push(token, [4.0])
        context.set_counter("pulled", context.pull(token)[0] + 0 * context.clock(token))
"""


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", value := secrets.token_hex(20))
    return value


def holders(token, *folders):
    """The files that have the token's start or its end."""
    part = re.compile(f"{token[:12]}|{token[-12:]}".encode())
    return [
        path for folder in folders for path in folder.rglob("*") if path.is_file() and part.search(path.read_bytes())
    ]


def test_a_careless_task_gives_no_secret_away_and_nor_does_fetch(workspace, token):
    workspace.with_digits(one_device(unique_name(), {"m": {"task": "mine:Careless"}}, **ENV))
    workspace.write("mine.py", CARELESS_TASK)
    plan_experiment(workspace, {"streams": [stream("s1", "m")]})
    project = workspace.project()
    project.up()
    result = project.run()
    assert result.phases[0].counters == {"calls_$TOKEN": 2, "last_$TOKEN": 3, "pulled": 5}
    assert any(b"matrices.$TOKEN" in path.read_bytes() for path in result.folder.rglob("*.safetensors"))

    workspace.spec["models"]["m"]["config"] = {"fails": True}
    workspace.save()
    error = project.run().error
    assert 'mine.py", line 8' in error
    assert re.search(r"RuntimeError: 401 for (\$TOKEN)+ \[\.\.\.\] (\$PLAIN)+$", error)

    said = workspace.cli("fetch", workspace.slot("box")).stderr
    fetched = {path.name for path in (workspace.folder / "fetched").rglob("*")}
    assert "unit.json is left out" in said and {"log", "state.json"} <= fetched and "device.key" not in fetched
    assert holders(token, workspace.slot("box")) and holders(token, workspace.folder) == []


@given(
    st.lists(st.sampled_from([".", "\n", "password/é", "password%2F%C3%A9", "db://password/é@host"])),
    st.integers(7, 80),
)
def test_no_cut_goes_through_a_value(words, limit):
    env = {"WORD": "password/é", "URL": "db://password/é@host"}
    short = shortened("".join(words), limit, env)
    assert len(short) <= limit
    assert re.fullmatch(r"([.\n]|\$WORD|\$URL| \[\.\.\.\] )*", hide_values(short, env))


def test_a_value_that_overlaps_a_secret_does_not_draw_the_cut_into_it():
    line = b"password1" + b"0" * 20
    for cut in range(len(line)):
        mask = Mask({"password1": "$WORD"}, kept_whole=["10"])
        assert mask.feed(line[:cut]) + mask.feed(line[cut:]) + mask.flush() == b"$WORD" + b"0" * 20


@given(st.integers(0, 40))
def test_a_long_line_of_a_log_is_not_broken_within_a_value(cut):
    mask, line = Mask({}, kept_whole=["written out", ""]), b"." * 10 + b"written out" + b"." * 20
    pieces = [mask.feed(line[:cut]), mask.feed(line[cut:]), mask.flush()]
    assert b"".join(pieces) == line and any(b"written out" in piece for piece in pieces)
