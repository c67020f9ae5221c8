import contextlib
import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.errors import SpecError, UsageError
from orchestrator.importer.translate import import_spec
from tests.support.drawn import junk, places
from tests.support.experiments import counts
from tests.support.fast import examples
from tests.support.stock import generated_rows, meaning, save, stock_files


def compiled(workspace):
    return [json.loads(path.read_bytes()) for path in workspace.project().compile(workspace.folder / "out")[:3]]


def edited(**changes):
    """Each key is a path with __ between its parts. None removes the key."""
    files = stock_files()
    for path, value in changes.items():
        *above, key = [int(part) if part.isdigit() else part for part in path.split("__")]
        holder = files
        for part in above:
            holder = holder[part]
        if value is None:
            del holder[key]
        else:
            holder[key] = value
    return files


def test_existing_files_keep_their_meaning_and_run_in_two_commands(workspace):
    files = stock_files()
    done = workspace.cli("import", *(path.name for path in save(workspace, files)))
    assert "there is no rows.csv here" in done.stderr and len(workspace.path.read_text().splitlines()) < 65
    dc, conn, exp = compiled(workspace)
    assert meaning(dc, conn, exp) == meaning(**files)
    assert [each["ipv4"] for each in dc["devices"]] == ["192.0.2.1", "192.0.2.2"]

    workspace.write("rows.csv", generated_rows(files["exp"]))
    record = workspace.json("up", "--on", "local", "--run")
    shares = [{name: counts(each) for name, each in phase["workers"].items()} for phase in record["phases"]]
    assert shares == [{"a": 4, "b": 12, "own": 4}, {"boss": 2, "own": 2}]
    assert record["classes"] == ["low(0:1)", "mid", "high"] and record["groups"]["herd7"]["rounds"] == 4


def test_an_existing_spec_is_kept_and_the_files_may_come_in_any_order(workspace):
    paths = save(workspace, stock_files())
    import_spec(paths, workspace.path)
    first = workspace.path.read_text()
    for out, force in ((workspace.path, False), (paths[0], True)):
        with pytest.raises(UsageError, match="already exists"):
            import_spec(paths, out, force=force)
    import_spec(paths[::-1], workspace.path, force=True)
    assert workspace.path.read_text() == first
    with pytest.raises(UsageError, match="none of these is a conn file"):
        import_spec(paths[::2], workspace.path, force=True)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: text.replace('"9003"', "9003").replace('"a,b,own"', '["a", "b", "own"]'),
        lambda text: text.replace("4,8,3", "4, 8, 3").replace("rb,tap", "rb, tap").replace("training", "Training"),
    ],
)
def test_files_as_people_save_them_mean_the_same(workspace, saved):
    paths = save(workspace, stock_files())
    import_spec([workspace.write(path.name, saved(path.read_text())) for path in paths], workspace.path)
    assert meaning(*compiled(workspace)) == meaning(**stock_files())


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        (
            {f"dc__model_sha__{key}__distributedSystemToken": "ox" for key in ("one", "two", "mean")},
            "wants 5 characters",
        ),
        ({"exp__Phases__0__sourcePieces__0__nerltensorType": None}, "nerltensorType is missing"),
        ({"dc__devices__0__ipv4": "x.x.x.x", "dc__devices__1__ipv4": "x.x.x.x"}, "placeholder"),
        ({"dc__devices__1__entities": "rb,tap,barn,ghost"}, "ghost is not defined"),
        ({"conn__connectionsMap__barn": ["rb", "ra"]}, "barn uses rb and fails over"),
        ({"exp__Phases__1__phaseName": "fit"}, "this one is fit_2"),
        ({"exp__Phases__1__phaseName": "try: it's #1"}, "so it is try_it_s_1"),
        ({"dc__model_sha__one__distributedSystemArgs": "none"}, "no SyncMaxCount, so it is 100"),
        ({"dc__model_sha__alone__lossArgs": "reg=L2"}, "no strength for L2"),
        ({"dc__model_sha__alone__layersSizes": "2x2x1k2x1x1x3p1s1,1,3"}, "stock ignores the padding"),
    ],
)
def test_a_flaw_whose_meaning_is_clear_is_accepted_with_a_note(workspace, changes, note):
    assert note in "\n".join(import_spec(save(workspace, edited(**changes)), workspace.path))
    assert compiled(workspace)


@pytest.mark.parametrize(
    ("changes", "file", "key", "cause"),
    [
        ({"exp__batchSize": 20}, "exp", "batchSize", "20 here and 10 in"),
        ({"exp__Phases__0__phaseType": "training1"}, "exp", "Phases[0].phaseType", "'training1'"),
        ({"exp__Phases__0__sourcePieces__1__workers": "boss"}, "exp", "Phases[0].sourcePieces[1].workers", "server"),
        (
            {"exp__Phases__1__sourcePieces__0__sourceName": "x"},
            "exp",
            "Phases[1].sourcePieces[0].sourceName",
            "unknown",
        ),
        ({"dc__mainServer__port": "9003"}, "dc", "routers[0].port", "both use port 9003"),
        ({"dc__routers__0__port": None}, "dc", "routers[0].port", "missing"),
        ({"dc__devices__1__entities": "rb,tap,barn,feed"}, "dc", "devices[1].entities", "feed is also on desk"),
        ({"dc__devices__1__ipv4": "192.0.2.1"}, "dc", "devices[1].ipv4", "both have the address"),
        ({"dc__workers__0__model_sha": "x"}, "dc", "workers[0].model_sha", "no model 'x'"),
        (
            {"dc__model_sha__alone__layerTypesList": "2,9"},
            "dc",
            "model_sha.alone.layersSizes",
            "3 sizes, 2 layer types",
        ),
        ({"dc__model_sha__alone__layersSizes": "2x3x1k2x1x1x3s1,1,3"}, "dc", "model_sha.alone.layersSizes", "takes 6"),
        (
            {"dc__model_sha__mean__distributedSystemToken": "other"},
            "dc",
            "model_sha.mean.distributedSystemToken",
            "0 fed",
        ),
        (
            {"conn__connectionsMap": {"ra": ["mainServer", "feed", "hall"], "rb": ["tap", "barn"]}},
            "conn",
            "connectionsMap.rb",
            "no path",
        ),
    ],
)
def test_an_ambiguous_flaw_is_refused_with_file_key_and_cause(workspace, changes, file, key, cause):
    with pytest.raises(SpecError) as caught:
        import_spec(save(workspace, edited(**changes)), workspace.path)
    [problem] = [each for each in caught.value.problems if each.key == key]
    assert problem.file.endswith(f"{file}_farm.json") and cause in problem.cause and problem.line > 1
    assert not workspace.path.exists()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=examples(300))
@given(st.lists(st.tuples(st.sampled_from([each for each in places(stock_files()) if each[1:]]), junk), max_size=3))
def test_damaged_files_are_refused_or_give_a_spec_that_compiles(workspace, edits):
    files = stock_files()
    for (*above, key), value in sorted(edits, key=lambda edit: -len(edit[0])):
        holder = files
        for part in above:
            holder = holder[part]
        holder[key] = copy.deepcopy(value)
    workspace.path.unlink(missing_ok=True)
    with contextlib.suppress(UsageError):
        import_spec(save(workspace, files), workspace.path)
    assert not workspace.path.exists() or workspace.project(on="local").compile(workspace.folder / "out")
