"""Failures have codes, and no code goes by a failure's words."""

import ast
import json
import pickle
import re
import typing
from pathlib import Path

import pytest
import typer

from orchestrator.cli.session import reporting
from orchestrator.errors import Cause, Code, DeployError, Interrupted, SpecError, SpecProblem, UsageError
from orchestrator.fleet.parallel import DeviceErrors, on_each

ROOT = Path(__file__).parents[2]
SOURCES = sorted([*ROOT.glob("orchestrator/**/*.py"), *ROOT.glob("playbooks/**/*.py")])
CODES = typing.get_args(Code)
FAILURE_NAMES = {"error", "cause", "failure", "refusal", "shortfall", "why", "detail", "summary"}
TEXT_SEARCHES = {"startswith", "endswith", "find", "index", "count"}
PATTERN_SEARCHES = {"search", "match", "fullmatch", "findall"}
# PyTorch reports a broken link as a plain RuntimeError, so its own words are all there is to go by.
OTHER_PEOPLES_WORDS = {"gloo"}
# OpenSSH exits with 255 whatever went wrong, and only its log tells how far a login has come.
OTHER_PEOPLES_WORDS |= {
    "Connection established",
    "SSH2_MSG_SERVICE_ACCEPT received",
    "\ndebug1: Entering interactive session.",
    "IDENTIFICATION HAS CHANGED",
    "REVOKED HOST KEY",
    "revoked by file",
    "Session open refused by peer",
}


def is_failure_text(node):
    """Such as `cause`, `result.error`, `record["error"]` or `str(error).lower()`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=name)):
            return name in FAILURE_NAMES
        case ast.Call(func=ast.Name(id="str" | "repr"), args=[inner]):
            return is_failure_text(inner)
        case ast.Call(func=ast.Attribute(value=inner, attr="lower" | "strip")):
            return is_failure_text(inner)
    return False


def matches_on_prose(node):
    match node:
        case ast.Compare(left=ast.Constant(value=str(words)), ops=[ast.In() | ast.NotIn()], comparators=[text]):
            is_phrase = re.search(r"\w \w", words) is not None
            return words not in OTHER_PEOPLES_WORDS and (is_phrase or is_failure_text(text))
        case ast.Compare(left=text, ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=str(words))]):
            return " " in words and is_failure_text(text)
        case ast.Call(func=ast.Attribute(value=text, attr=method)) if method in TEXT_SEARCHES:
            return is_failure_text(text)
        case ast.Call(func=ast.Attribute(attr=method), args=[*_, text]) if method in PATTERN_SEARCHES:
            return is_failure_text(text)
    return False


def prose_matches(source):
    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if matches_on_prose(node)]


@pytest.mark.parametrize(
    "line",
    [
        '"refused the login" in str(error)',
        '"needs Python" in x',
        '"timeout" in str(refusal).lower()',
        'cause.startswith("python3")',
        're.search("lost", record["error"])',
        'result.error == "it was stopped"',
    ],
)
def test_the_search_finds_each_way_of_matching_on_prose(line):
    assert len(prose_matches(line)) == 1


def test_no_source_file_matches_on_a_failures_words():
    found = {str(path.relative_to(ROOT)): prose_matches(path.read_text()) for path in SOURCES}
    assert {path: lines for path, lines in found.items() if lines} == {}


def test_the_docs_list_exactly_the_codes():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/errors.md").read_text())
    assert sorted(listed) == sorted(CODES)


def test_ctrl_c_under_json_prints_its_code(capsys):
    with pytest.raises(typer.Exit) as ending, reporting(as_json=True, blank={"runs": []}):
        raise KeyboardInterrupt
    printed = json.loads(capsys.readouterr().out)
    assert (ending.value.exit_code, printed["ok"], printed["code"], printed["runs"]) == (130, False, "interrupted", [])


def test_a_failure_on_one_device_keeps_its_code_beside_the_steps():
    def work(device):
        if device == "edge":
            raise DeployError("it is full", "disk_full", "Make room.")

    with pytest.raises(DeviceErrors) as raised:
        on_each(["hub", "edge"], work, "the step failed")
    assert raised.value.to_json() == {
        "ok": False,
        "code": "device_failed",
        "error": "the step failed\n  edge: it is full. Make room.\n  hub: this step went well",
        "failures": [
            {"device": "edge", "code": "disk_full", "cause": "it is full. Make room."},
            {"device": "hub", "code": None, "cause": "this step went well"},
        ],
    }


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (UsageError("no such option"), "usage"),
        (Interrupted("stopped"), "interrupted"),
        (SpecError([SpecProblem("deploy.yaml", 3, "name", "too long", "Shorten it.")]), "spec"),
        (DeviceErrors("refused", [("edge", Cause("it is late", "clock", "Set it."))], "refused"), "refused"),
    ],
)
def test_an_error_keeps_its_code_across_processes(error, code):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.code, copy.to_json()) == (type(error), code, error.to_json())
