"""No verb replaces a file that it did not write, or that was edited since."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from orchestrator import Project, import_spec
from orchestrator.errors import DeployError, UsageError
from tests.support.first_release import FINISHED, INTERRUPTED, stored_project, unpack
from tests.support.workspace import DEPLOY, web_spec


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def refused(workspace, *arguments):
    before = contents(workspace.folder)
    message = workspace.cli(*arguments, code=2).stderr
    assert contents(workspace.folder) == before
    return message


@pytest.fixture
def stored(tmp_path, monkeypatch):
    workspace = stored_project(tmp_path, monkeypatch)
    unpack("format1-outputs.tar.xz", workspace.folder)
    return workspace


def test_compile_keeps_the_users_model_and_nerlnet_originals(workspace):
    name = workspace.with_digits().spec["name"]
    workspace.write("models/mlp.py", "class Mine: ...\n")
    workspace.write(f"conn_{name}.json", '{"connectionsMap": {}}')
    message = refused(workspace, "compile", "--out", ".")
    assert f"conn_{name}.json, models/mlp.py" in message and "another folder with --out" in message


def test_compile_replaces_its_own_output_until_that_is_edited_even_in_a_copy(workspace):
    workspace.with_digits().cli("compile")
    shutil.copytree(workspace.folder / "build", workspace.folder / "copy")
    workspace.spec["models"]["mlp"]["layers"] = [64, 7, 10]
    workspace.save().cli("compile", "--out", "copy")
    edit(workspace.folder / "copy/models/mlp.py", "Linear(64, 7)", "Linear(64, 7, bias=False)")
    assert "copy/models/mlp.py. Move" in refused(workspace, "compile", "--out", "copy")


def test_compile_keeps_what_a_newer_deploy_wrote(workspace):
    project = workspace.with_digits().project()
    project.compile(workspace.folder / "out")
    edit(workspace.folder / "out/.compile-checksums.json", '"format": 1', '"format": 2')
    before = contents(workspace.folder / "out")
    with pytest.raises(DeployError, match="Upgrade deploy") as caught:
        project.compile(workspace.folder / "out")
    assert caught.value.code == "newer_format"
    assert contents(workspace.folder / "out") == before


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_compile_writes_nothing_if_something_else_is_in_the_way(workspace, obstacle):
    models = workspace.with_digits().folder / "models"
    if obstacle == "file":
        models.touch()
    else:
        models.symlink_to("unmounted")
    assert ": models. Move" in refused(workspace, "compile", "--out", ".")


def test_a_file_that_the_spec_names_stays_the_users_though_it_lies_where_its_copy_would(workspace, torch):
    workspace.with_digits().write("models/notes", "")
    for name in ("models/mlp.pt", "other.pt"):
        torch.jit.save(torch.jit.script(torch.nn.Linear(64, 10)), workspace.folder / name)
    workspace.spec["models"]["mlp"] = {"type": "classification", "torchscript": "models/mlp.pt"}
    workspace.save().cli("compile", "--out", ".")
    workspace.spec["models"]["mlp"]["torchscript"] = "other.pt"
    assert ": models/mlp.pt. Move" in refused(workspace.save(), "compile", "--out", ".")


def test_compile_replaces_the_first_releases_output(stored):
    edit(stored.path, "[4, 6, 3]", "[4, 9, 3]")
    edit(stored.path, "epochs: 40", "epochs: 41")
    stored.cli("compile")
    stored.write("mine.py", (stored.folder / "mine.py").read_text() + "# later\n")
    stored.cli("compile")
    assert "Linear(4, 9)" in (stored.folder / "build/models/mlp.py").read_text()
    assert "# later" in (stored.folder / "build/code/mine.py").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("models/mlp.py", "ReLU()", "Tanh()"),
        ("models/mlp.json", '"lr": 0.01', '"lr": 0.02'),
        ("dc_stored.json", '"port": "32', '"port": "22'),
        ("exp_stored.json", '"batchSize": 16', '"batchSize": 8'),
        ("code/mine.py", "def build", "def make"),
    ],
)
def test_compile_keeps_the_first_releases_output_that_was_edited(stored, name, old, new):
    edit(stored.folder / "build" / name, old, new)
    assert f": build/{name}. Move" in refused(stored, "compile")


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        *((["graph"], ["graph", "--model", "mlp"], f"picture.{suffix}") for suffix in ("svg", "mmd", "txt")),
        (["report", FINISHED], ["report", FINISHED, INTERRUPTED], "page.html"),
        (["plan"], ["plan", "--only", "box"], "saved.plan"),
    ],
)
def test_a_single_file_is_replaced_only_if_it_is_the_verbs_own_and_unchanged(stored, first, second, name):
    path = stored.write(name, "mine\n")
    assert f"{name} already exists" in refused(stored, *first, "--out", name)
    path.unlink()
    stored.cli(*first, "--out", name)
    earlier = path.read_bytes()
    stored.cli(*second, "--out", name)
    assert path.read_bytes() != earlier
    edit(path, "mlp" if first == ["graph"] else "stored", "edited")
    assert "Move it, or name another file" in refused(stored, *first, "--out", name)


def test_the_first_releases_single_files_are_replaced(stored):
    stored.cli("graph", "--out", "graph.svg")
    stored.cli("report", "--out", "report.html")
    stored.cli("plan", "--out", "plan.json")
    Project.build(web_spec(), stored.folder / "built.yaml")
    assert all("checksum" in (stored.folder / x).read_text() for x in ("report.html", "plan.json", "built.yaml"))


def test_a_built_or_imported_spec_is_kept_once_it_is_edited_and_from_other_verbs(workspace):
    documents = workspace.with_digits().project().compile(workspace.folder / "build")[:3]
    built, imported = workspace.folder / "built.yaml", workspace.folder / "imported.yaml"
    for _ in range(2):
        Project.build(web_spec(), built)
        import_spec(documents, imported, force=True)
    assert "already exists" in refused(workspace, "graph", "--format", "text", "--out", "imported.yaml")
    edit(built, "hub", "centre"), edit(imported, "hub", "centre")
    with pytest.raises(UsageError, match=r"built\.yaml already exists"):
        Project.build(web_spec(), built)
    for name in ("imported.yaml", "digits.csv"):
        assert f"{name} already exists" in refused(workspace, "import", *documents, "--out", name, "--force")


def test_init_does_not_write_through_a_link_and_up_keeps_an_edited_gitignore(workspace):
    workspace.path.symlink_to("elsewhere.yaml")
    assert "already exists" in refused(workspace, "init")
    workspace.path.unlink()
    ignore = workspace.with_web().write(".deploy/.gitignore", "keys/\n")
    assert json.loads(workspace.cli("up", "--json").stdout)["ok"] and ignore.read_text() == "keys/\n"


def test_completion_is_not_installed_over_another_programs(workspace):
    def install():
        command = ["bash", "-c", f"{shlex.join(DEPLOY)} --install-completion; exit $?"]
        return subprocess.run(command, env=os.environ | {"HOME": str(workspace.folder)}, capture_output=True, text=True)

    assert [install().returncode, install().returncode] == [0, 0]
    script = workspace.write(".bash_completions/deploy.sh", "complete -W 'staging production' deploy\n")
    assert "deploy.sh is not deploy's own" in install().stderr and "staging" in script.read_text()
