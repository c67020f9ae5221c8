import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.build import check
from orchestrator.errors import SpecError, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.load import load_cluster
from tests.support.drawn import junk, places, reuses_folder, values, words
from tests.support.workspace import DIGITS

TEXT = (DIGITS / "digits.yaml").read_text()
IN_ROUNDS = TEXT.replace("every: 10}", "local_epochs: 2, min_members: 1}").replace(
    "epochs: 30,", "rounds: 6, validation: every_round, checkpoint: {every_rounds: 2}, end: {max_rounds: 5},"
)
SPECS = {"in epochs": TEXT, "in rounds": IN_ROUNDS, "buffered": IN_ROUNDS.replace("fedavg", "fedbuff")}
each_spec = pytest.mark.parametrize("text", SPECS.values(), ids=list(SPECS))


# What to replace, with what, then the key, a word of the line, and what the report must say.
MISTAKES = {
    "unknown key": ("count: 2", "cuont: 2", "devices.edge.cuont", "cuont", "did you mean 'count'"),
    "unknown section": ("routers:", "router:", "router", "router:\n", "did you mean 'routers'"),
    "key of a group": (
        "epochs: 30",
        "local_epochs: 30",
        "experiment.phases[0].local_epochs",
        "local_epochs",
        "move it to groups.NAME",
    ),
    "key of a phase": ("every: 10}", "rounds: 10}", "groups.fed.rounds", "rounds:", "move it to experiment.phases[N]"),
    "key of the top": ("seed: 0", "network: trusted", "experiment.network", "network:", "move it to the top level"),
    "duplicate key": ("  seed: 0", "  seed: 0\n  seed: 1", "experiment.seed", "seed: 1", "already given on line 29"),
    "unknown name": ("s1: {device: hub", "s1: {device: hbu", "sources.s1.device", "hbu", "did you mean 'hub'"),
    "wrong kind": (
        "router: r2, workers",
        "router: s1, workers",
        "clients.c.router[0]",
        "s1, w",
        "source, not a router",
    ),
    "duplicate name": (
        "  s1: {",
        "  r1: {device: hub}\n  s1: {",
        "sources.r1",
        "r1: {device: hub}\n  s1",
        "routers.r1",
    ),
    "port clash": (
        "router: r1}\nrouters:\n  r1: {device: hub",
        "router: r1, port: 9000}\nrouters:\n  r1: {port: 9000, device: hub",
        "routers.r1.port",
        "{port",
        "r1 and mainServer (line 8) both use port 9000 on hub",
    ),
    "reserved port": ("r1: {device: hub", "r1: {port: 8484, device: hub", "routers.r1.port", "8484", "reserved"),
    "true is no port": ("r1: {device: hub", "r1: {port: true, device: hub", "routers.r1.port", "true", "whole number"),
    "hosted twice": (
        "clients:",
        "clients:\n  d: {device: hub, router: r1, workers: {w2: mlp}}",
        "clients.c.workers.w",
        "{w: mlp}",
        "'w2' is hosted twice: here and by clients.d",
    ),
    "cut off": (", links: [r1]", "", "routers.r2", "r2: {", "no path of routers reaches r2, c1, c2"),
    "no router": ("router: r2, ", "", "clients.c.router", "c: {device", "names none"),
    "wildcard": ("hub: {}", "hub: {ipv4: 0.0.0.0}", "devices.hub.ipv4", "0.0.0.0", "wildcard"),
    "too few logins": ("count: 2", "count: 2, ssh: a", "devices.edge.ssh", "ssh: a", "need 2 SSH destinations"),
    "option as host": ("hub: {}", "hub: {ssh: -oProxyCommand=x}", "devices.hub.ssh[0]", "-oProxy", "not an SSH"),
    "features": ("64,64,10", "60,64,10", "models.mlp.layers", "60,64", "takes 60 inputs, but digits.csv has 64"),
    "classes": ("64,64,10", "64,64,3", "models.mlp.layers", "64,3", "10 classes"),
    "bad width": ("64,64,10", "64,x,10", "models.mlp.layers", "64,x", "'x' is not a layer width"),
    "not a number": ("lr: 3e-3", "lr: .nan", "models.mlp.optimizer.lr", ".nan", "number"),
    "no data": ("digits.csv", "digit.csv", "experiment.data.path", "digit.csv", "did you mean 'digits.csv'"),
    "past the end": (
        "prediction, streams: [{",
        "prediction, streams: [{rows: [0, 1798], ",
        "experiment.phases[1].streams[0].rows",
        "1798",
        "past the end of digits.csv, which has 1797",
    ),
    "trains on holdout": (
        "30, streams: [{",
        "30, streams: [{rows: '0:1500', ",
        "experiment.phases[0].streams[0].rows",
        "1500",
        "held out",
    ),
    "missing key": ("    type: classification ", "    ", "models.mlp.type", "  mlp:", "required"),
    "no playbook": ("name: digits", "name: digits\nplaybook: nativ", "playbook", "nativ", "use native"),
    "several for one": (
        "main_server: {device: hub",
        "main_server: {device: edge",
        "main_server.device",
        "main_s",
        "edge1",
    ),
}


def problems(workspace, text, overlay=None):
    workspace.with_digits().write("deploy.yaml", text)
    with pytest.raises(SpecError) as caught:
        check(load_cluster(workspace.path, overlay and workspace.write("lab.yaml", overlay)))
    return caught.value.problems


@pytest.mark.parametrize("case", MISTAKES)
def test_one_slip_is_one_mistake_with_its_place_and_a_fix(workspace, case):
    old, new, key, marker, message = MISTAKES[case]
    text = TEXT.replace(old, new, 1)
    [problem] = problems(workspace, text)
    assert (problem.key, problem.line) == (key, text[: text.index(marker)].count("\n") + 1)
    assert problem.file.endswith("deploy.yaml") and problem.fix
    assert message in str(problem)


def test_mistakes_of_every_stage_are_reported_together(workspace):
    cases = ["unknown key", "duplicate key", "unknown name", "cut off", "wildcard", "features", "past the end"]
    cases += ["not a number", "port clash"]
    text = TEXT.replace("type: training", "type: trainig")
    for case in cases:
        text = text.replace(*MISTAKES[case][:2], 1)
    expected = {MISTAKES[case][2] for case in cases} | {"experiment.phases[0].type"}
    assert {problem.key for problem in problems(workspace, text)} == expected


def test_the_cli_exits_2_and_gives_mistakes_as_json(workspace):
    workspace.with_digits().write("deploy.yaml", TEXT.replace("count", "cuont"))
    assert workspace.json("plan", code=2)["problems"][0]["line"] == 6


SAVED_AS = {
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "capitals": lambda text: (
        text.replace("adam", "Adam").replace("round_robin", "Round-Robin").replace("fedavg", "FedAvg")
    ),
    "quoted numbers": lambda text: text.replace("3e-3", "'0.003'").replace("size: 32", 'size: "032"'),
    "lists": lambda text: text.replace("64,64,10", "[64, 64, 10]").replace("links: [r1]", "links: r1"),
    "blank device": lambda text: text.replace("hub: {}", "hub:"),
    "markers": lambda text: f"---\n{text}\n...\n",
    "merge keys": lambda text: text.replace("r1: {device: hub}", "r1: &at {device: hub}").replace(
        "s1: {device: hub", "s1: {<<: *at"
    ),
}


@each_spec
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_spec_as_people_save_it_compiles_to_the_same_bytes(workspace, text, form):
    def compiled(text):
        workspace.with_digits().write("deploy.yaml", text)
        return [path.read_bytes() for path in workspace.project().compile(workspace.folder / "out")]

    assert compiled(SAVED_AS[form](text)) == compiled(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 50_000 + "]" * 50_000, "nest"),
        ("a: " + "[" * 30 + "]" * 30, "nest deeper"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "expands"),
        ("#" * 5_000_000, "larger than"),
        ("devices:\n\thub: {}\n", "tabs"),
        ("a: [1\nb: 2\n", "invalid YAML"),
        ("", "no `key: value`"),
        ("a: 1\n---\nb: 2\n", "second YAML document"),
        (b"name: caf\xe9\n", "UTF-8"),
        (TEXT.replace("count: 2", "count: 999999999"), "10000"),
    ],
    ids=lambda value: str(value)[:15],
)
def test_unreadable_or_excessive_files_are_refused_by_name(workspace, text, message):
    assert message in str(problems(workspace, text)[0])


def test_a_missing_spec_points_to_init(tmp_path):
    with pytest.raises(UsageError, match="deploy init"):
        load_cluster(tmp_path / "deploy.yaml")


def test_an_overlay_gives_addresses_to_counted_and_single_devices(workspace):
    overlay = {"devices": {"hub": {"ssh": "me@gate:2222"}, "edge": {"ipv4": "192.0.2.254", "user": "pi", "count": 3}}}
    overlay["devices"]["edge2"] = {"bind": "0.0.0.0"}
    cluster = load_cluster(
        workspace.with_digits().path, workspace.write("site/lab.yaml", overlay | {"ssh_config": "cfg"})
    )
    assert [(each.ipv4, each.ssh, each.bind) for each in cluster.devices.values()] == [
        (None, "me@gate:2222", None),
        ("192.0.2.254", "pi@192.0.2.254", None),
        ("192.0.2.255", "pi@192.0.2.255", "0.0.0.0"),
        ("192.0.3.0", "pi@192.0.3.0", None),
    ]
    assert [worker.name for worker in cluster.entities["c3"].workers] == ["w3"]
    assert cluster.ssh_config == workspace.folder / "site/cfg"


def test_a_mistake_in_the_overlay_names_that_file(workspace):
    [problem] = problems(workspace, TEXT, "devices:\n  hub: {ssh: a}\n  egde: {ssh: b}\n")
    assert problem.file.endswith("lab.yaml") and problem.line == 3 and "'edge'" in problem.fix


def test_the_schema_accepts_the_example_and_refuses_an_unknown_key(workspace):
    schema = json.loads(workspace.cli("schema").stdout)
    jsonschema.validate(yaml.safe_load(TEXT.replace("3e-3", "0.003")), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(TEXT.replace("3e-3", "0.003").replace("count", "cuont")), schema)


@reuses_folder
@given(st.dictionaries(words, values, max_size=4), st.booleans())
def test_a_document_reads_back_what_was_written(tmp_path, content, flow):
    (tmp_path / "any.yaml").write_text(yaml.safe_dump(content, default_flow_style=flow))
    assert Document(tmp_path / "any.yaml").root == content


@each_spec
@reuses_folder
@given(data=st.data())
def test_a_damaged_spec_compiles_or_is_refused_but_never_crashes(workspace, text, data):
    spec = yaml.safe_load(text)
    actions = st.sampled_from(["set", "delete", "rename"])
    edits = data.draw(st.lists(st.tuples(st.sampled_from(list(places(spec))), actions, junk), max_size=4))
    for (*above, key), action, value in sorted(edits, key=lambda edit: -len(edit[0])):
        holder = spec
        for part in above:
            holder = holder[part]
        if action == "set" or isinstance(holder, list):
            holder[key] = value
        elif (old := holder.pop(key, None)) and action == "rename":
            holder[str(value)] = old
    try:
        assert workspace.with_digits(spec).project().compile(workspace.folder / "out")
    except SpecError as error:
        assert error.problems and all(problem.line and problem.fix for problem in error.problems)


@each_spec
@reuses_folder
@given(data=st.data())
def test_mistyped_text_is_read_or_refused_but_never_crashes(workspace, text, data):
    characters = st.sampled_from([*"\n :,{}[]-#&*'\"\t?|!%", ""])
    typos = data.draw(st.lists(st.tuples(st.integers(0, len(text)), characters), max_size=4))
    for index, character in typos:
        text = text[:index] + character + text[index + 1 :]
    workspace.with_digits().write("deploy.yaml", text)
    try:
        assert check(load_cluster(workspace.path)).cluster.entities
    except SpecError as error:
        assert re.search(r"\.yaml:\d+: .*\n  fix: ", str(error))
