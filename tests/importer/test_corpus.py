"""Other people's Nerlnet files. They are not part of the project: DEPLOY_CORPUS names their folder."""

import csv
import json
import os
from pathlib import Path

import pytest

from orchestrator.errors import SpecError
from orchestrator.importer.translate import import_spec
from tests.support.experiments import counts
from tests.support.specs import resolve
from tests.support.stock import generated_rows, meaning

if not os.environ.get("DEPLOY_CORPUS"):
    pytest.skip("DEPLOY_CORPUS does not name a folder of Nerlnet files", allow_module_level=True)
CORPUS = Path(os.environ["DEPLOY_CORPUS"])


def rows(name):
    return list(csv.DictReader((CORPUS / name).read_text().splitlines(), delimiter="\t"))


TRIPLES = {row["id"]: [CORPUS / row[kind] for kind in ("dc", "conn", "exp")] for row in rows("triples.tsv")}
VERDICTS = {row["subject"]: row for row in rows("verdicts.tsv")}
AMBIGUOUS = {"fed-token-mismatch", "phase-type", "torch-checksum", "optimizer-code", "function-code"}
ACCEPTED = [name for name in TRIPLES if not AMBIGUOUS & set(VERDICTS[name]["errors"].split(","))]
MISPAIRS = [[CORPUS / each for each in name.split("+")] for name in VERDICTS if "+" in name]


def contents(paths):
    return [json.loads(path.read_bytes()) for path in paths[:3]]


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_triple_compiles_back_to_its_meaning_without_its_data(workspace, name):
    notes, original = import_spec(TRIPLES[name], workspace.path), contents(TRIPLES[name])
    made = contents(workspace.project().compile(workspace.folder / "out"))
    differing = {key for key, value in meaning(*original).items() if meaning(*made)[key] != value}
    errors = VERDICTS[name]["errors"]
    assert differing == {"token-length": {"workers"}, "route-tie-non-router": {"links"}}.get(errors, set())
    assert VERDICTS[name]["verdict"] == "sound" or len(notes) > 1
    if errors != "placeholder-ip":
        assert [each["ipv4"] for each in made[0]["devices"]] == [each["ipv4"] for each in original[0]["devices"]]


@pytest.mark.parametrize("paths", [paths for name, paths in TRIPLES.items() if name not in ACCEPTED] + MISPAIRS)
def test_an_ambiguous_triple_is_refused_at_a_key_of_its_own_files(workspace, paths):
    with pytest.raises(SpecError) as caught:
        import_spec(paths, workspace.path)
    assert all(Path(each.file).absolute() in paths and each.key for each in caught.value.problems)


@pytest.mark.parametrize("name", [name for name in VERDICTS if name.startswith("worker/")])
def test_a_worker_file_is_read_or_refused(workspace, name):
    if AMBIGUOUS & set(VERDICTS[name]["errors"].split(",")):
        with pytest.raises(SpecError, match="is not one of its codes"):
            resolve(workspace, str(CORPUS / name))
    else:
        sizes = json.loads((CORPUS / name).read_bytes())["layersSizes"]
        assert ",".join(str(layer.output[0]) for layer in resolve(workspace, str(CORPUS / name)).layers) == sizes


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ACCEPTED if os.environ.get("DEPLOY_CORPUS") else ["AEC_baseline", "debug_synt"])
def test_a_triple_runs_on_this_machine(workspace, torch, name):
    """At the files' own frequencies all of them take twenty minutes, so that is done only when DEPLOY_CORPUS is set."""
    dc, _, exp = contents(TRIPLES[name])
    import_spec(TRIPLES[name], workspace.path, data=workspace.write("rows.csv", generated_rows(exp)))
    for path in filter(None, (model.get("pt_path") for model in dc["model_sha"].values())):
        (workspace.folder / path).parent.mkdir(parents=True, exist_ok=True)
        torch.jit.script(torch.nn.Linear(int(exp["numOfFeatures"]), int(exp["numOfLabels"]))).save(
            workspace.folder / path
        )
    record = workspace.json("up", "--on", "local", "--run")
    assert len(record["phases"]) == len(exp["Phases"]) and all(map(counts, record["phases"]))
    assert record["phases"][-1]["accuracy"] is not None
