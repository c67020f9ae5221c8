"""The spec's requirements are resolved with the playbook's, for each platform, and locked."""

import base64
import functools
import http.server
import shutil
import threading
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from pydantic_core import PydanticCustomError

from orchestrator.compiler.release.platforms import Platform
from orchestrator.compiler.release.release import Environment, OwnRequirements
from orchestrator.errors import DeployError, SpecError
from orchestrator.events import Events
from orchestrator.fleet.packages.resolver import Resolver
from orchestrator.fleet.packages.wheels import Wheels
from orchestrator.spec.schema.fields import requirement
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import digits_spec

LINUX = Platform((3, 11, 2), "linux", "x86_64", 64, (2, 36))
PI = Platform((3, 13, 5), "linux", "aarch64", 64, (2, 41))
PYTORCH = ("torch==2.0+cpu", "sympy==1.0", "numpy==2.4")


@pytest.fixture
def links(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DEPLOY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (folder := tmp_path / "links").mkdir()
    use_only(monkeypatch, folder)
    return folder


@pytest.fixture
def indexes(links, tmp_path):
    """As PyTorch is published: CUDA builds in the default index, and CPU builds in one of their own."""
    (cpu := tmp_path / "cpu").mkdir()
    for torch, vision in (("1.9", "0.9"), ("2.0", "1.0"), ("2.1", "1.1")):
        make_wheel(links, "torch", torch, requires=["sympy", "nvidia-cublas"])
        make_wheel(links, "torchvision", vision, requires=[f"torch=={torch}", "numpy"])
        make_wheel(cpu / "torch", "torch", f"{torch}+cpu", requires=["sympy>=1"])
        make_wheel(cpu / "torchvision", "torchvision", f"{vision}+cpu", requires=[f"torch=={torch}", "numpy"])
    for project in cpu.iterdir():
        (project / "index.html").write_text("".join(f'<a href="{x.name}">{x.name}</a>' for x in project.iterdir()))
    for name, versions in {"sympy": ["0.9", "1.0", "1.1"], "numpy": ["2.3", "2.4", "2.5"]}.items():
        for version in versions:
            make_wheel(links, name, version)
    make_wheel(links, "nvidia_cublas")
    make_wheel(links, "timm", requires=["torch", "torchvision"])
    return dict.fromkeys(["torch", "torchvision"], cpu.as_uri())


def resolve(*requirements, platform=LINUX, beside=(), provided=(), indexes=None):
    return Resolver(indexes or {}, Events()).resolve(OwnRequirements(platform, requirements, beside, provided), [])


def test_companions_come_from_the_playbooks_build_of_pytorch(indexes):
    pins = resolve("timm", beside=PYTORCH, indexes=indexes)
    assert pins == ["timm==1.0", "torchvision==1.0+cpu"]
    wheels = Wheels(indexes, Events()).fetch(Environment("x", LINUX, tuple(pins), PYTORCH, None))
    assert wheels[1].name == "torchvision-1.0+cpu-py3-none-any.whl"


@pytest.mark.parametrize("written", ["torchvision==1.0", "torchvision==1.0+cpu", "TorchVision>=0.1"])
def test_a_companion_may_be_written_with_or_without_its_label(indexes, written):
    assert resolve(written, "torch>=2", beside=PYTORCH, indexes=indexes) == ["torchvision==1.0+cpu"]


def test_one_exact_version_replaces_the_playbooks_pytorch_and_a_range_cannot(indexes):
    pins = resolve("timm", "torch==1.9", beside=PYTORCH, indexes=indexes)
    assert pins == ["timm==1.0", "torch==1.9+cpu", "torchvision==0.9+cpu"]
    with pytest.raises(DeployError, match=r"has torch>2.0, and the playbook brings torch 2.0\+cpu"):
        resolve("torch>2.0", beside=PYTORCH, indexes=indexes)
    with pytest.raises(DeployError, match=r"(?s)cannot resolve.*torchvision"):
        resolve("torchvision==1.1", beside=PYTORCH, indexes=indexes)


def test_the_playbooks_other_versions_give_way_as_far_as_its_packages_allow(links, indexes):
    make_wheel(links, "numba", "0.1", requires=["numpy"])
    make_wheel(links, "numba", "0.2", requires=["numpy<2.4"])
    pins = resolve("numba", beside=PYTORCH, indexes=indexes)
    assert pins == ["numba==0.2", "numpy==2.3"]
    assert len(Wheels(indexes, Events()).fetch(Environment("x", LINUX, tuple(pins), PYTORCH, None))) == 2
    with pytest.raises(DeployError, match=r"(?s)cannot resolve.*sympy"):
        resolve("sympy<1", beside=PYTORCH, indexes=indexes)


def test_a_gpus_own_pytorch_is_not_brought_again(indexes):
    provided = ("torch", "torchvision", "numpy")
    assert resolve("timm", "torchvision==1.0", provided=provided, indexes=indexes) == ["timm==1.0"]
    assert resolve("timm", "numpy", provided=provided, indexes=indexes) == ["numpy==2.5", "timm==1.0"]
    assert Wheels(indexes, Events()).fetch(Environment("x", LINUX, ("timm==1.0",), (), None, provided))


def test_wheels_and_markers_go_by_the_devices_platform(links):
    make_wheel(links, "fast", "2.0", "cp311-cp311-manylinux_2_28_x86_64", ['x86; platform_machine == "x86_64"'])
    make_wheel(links, "fast", "3.0", "cp311-cp311-manylinux_2_39_x86_64")
    make_wheel(links, "fast", "1.0", "cp313-cp313-manylinux_2_28_aarch64", ['arm; platform_machine == "aarch64"'])
    make_wheel(links, "x86"), make_wheel(links, "arm")
    assert resolve("fast") == ["fast==2.0", "x86==1.0"]
    assert resolve("fast", platform=PI) == ["arm==1.0", "fast==1.0"]
    with pytest.raises(DeployError, match=r"cannot resolve `requirements` for Python 3\.11 on linux x86_64, musl"):
        resolve("fast", platform=replace(LINUX, version=None))


def test_a_platform_that_uv_lacks_takes_exact_pins(links):
    old_pi = Platform((3, 11, 2), "linux", "armv7l", 32, (2, 36))
    assert resolve("lucky==1.0", platform=old_pi) == ["lucky==1.0"]
    with pytest.raises(DeployError, match="which uv does not know"):
        resolve("lucky", platform=old_pi)


@pytest.fixture
def project(workspace, links):
    """One process on each device, which serves only if it can import what the spec requires."""
    make_wheel(links, "lucky", "1.0", requires=["base<2", 'more; extra == "more"'], code="import base")
    make_wheel(links, "base", "1.0"), make_wheel(links, "base", "2.0"), make_wheel(links, "more")
    recipe = {"command": ["{{ python }}", "-c", "import lucky, time; time.sleep(300)"], "ready": "running"}
    workspace.with_web({"per_device": recipe})

    def requiring(*requirements):
        workspace.spec["requirements"] = list(requirements)
        return workspace.save().project()

    yield requiring
    workspace.clean_up()  # Once `links` has put DEPLOY_HOME back, `down` would look in the wrong folder.


def locked(workspace):
    [resolution] = yaml.safe_load(workspace.path.with_suffix(".lock").read_text())["resolutions"]
    return resolution["packages"]


def test_a_name_alone_is_installed_and_its_lock_holds_until_it_is_deleted(workspace, project, links):
    project("lucky").up()
    assert locked(workspace) == ["base==1.0", "lucky==1.0"]
    make_wheel(links, "lucky", "1.1", requires=["base"])
    assert not any(device.changes for device in project("lucky").plan().devices.values())
    project("lucky[more]").plan()
    assert locked(workspace) == ["base==1.0", "lucky==1.0", "more==1.0"]
    workspace.path.with_suffix(".lock").unlink()
    project("lucky").plan()
    assert locked(workspace) == ["base==2.0", "lucky==1.1"]


def test_with_a_lock_or_exact_pins_no_index_is_asked(workspace, project, links, monkeypatch):
    project("lucky").up()
    shutil.rmtree(links)
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:1/simple")
    project("lucky").up()
    project("lucky==1.0", "base==1.0").up()
    assert locked(workspace) == ["base==1.0", "lucky==1.0"]


def test_pips_own_index_is_used_and_nothing_of_it_is_written(workspace, project, links, tmp_path, monkeypatch):
    class Private(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter22").decode():
                return super().send_head()
            return self.send_error(401)

    for wheel in list(links.iterdir()):
        (folder := tmp_path / "simple" / wheel.name.partition("-")[0]).mkdir(parents=True, exist_ok=True)
        wheel.rename(folder / wheel.name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Private, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:hunter22@127.0.0.1:{server.server_port}/simple"
        monkeypatch.delenv("PIP_INDEX_URL")
        monkeypatch.setenv("no_proxy", "*")
        # With /dev/null pip reads no file at all, so the machine's own settings are overridden one by one.
        text = f"[global]\nindex-url = {address}\nextra-index-url = {address}\n"
        monkeypatch.setenv("PIP_CONFIG_FILE", str(workspace.write("pip.conf", text)))
        project("lucky").up()
        with pytest.raises(DeployError, match="unheard-of") as refusal:
            project("unheard-of").plan()
        server.shutdown()
    assert "hunter22" not in str(refusal.value)
    assert locked(workspace) == ["base==1.0", "lucky==1.0"]
    assert "127.0.0.1" not in workspace.path.with_suffix(".lock").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes", "is not a lock file"),
        ("<<<<<<< HEAD\nformat: 1\n=======\n", "is not a lock file"),
        ("format: 1\nresolutions: [{platform: a, requirements: [], playbook: b, packages: [--pre]}]", "is not a lock"),
        ("format: 2\n", "newer deploy"),
    ],
)
def test_a_lock_that_cannot_be_read_is_kept(workspace, project, text, message):
    path = workspace.write(workspace.path.with_suffix(".lock").name, text)
    with pytest.raises(DeployError, match=message):
        project("lucky").plan()
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--index-url=https://me:hunter22@index.example", "--index-url is an option of pip"),
        ("mine @ git+https://me:hunter22@git.example/mine", "cannot be an address"),
        ("-r more.txt", "cannot name another"),
        ("timm=1.0", "is not a requirement"),
    ],
)
def test_what_cannot_be_locked_is_refused_at_its_line(workspace, line, message):
    workspace.write("needs.txt", f"timm\t# pictures\n{line}\n")
    with pytest.raises(SpecError, match=rf"(?s)needs.txt:2.*{message}") as refusal:
        workspace.with_digits(digits_spec() | {"requirements": ["-r needs.txt"]}).project().compile(workspace.folder)
    assert "hunter22" not in str(refusal.value)


@given(st.text("ab1.-=<>;@[], \n\"'", max_size=14))
def test_what_passes_is_one_line_that_names_a_package(text):
    try:
        requirement(text)
    except PydanticCustomError:
        return
    assert "\n" not in text and Requirement(text).name and not Requirement(text).url


def test_a_companion_of_another_build_is_caught_at_up(workspace, monkeypatch, tmp_path, torch):
    # The faulty wheel must not stay in the cache that other tests use.
    real = workspace.with_digits(digits_spec()).project().plan().devices["edge1"].release.environments.values()
    for wheel in (wheel for each in real for wheel in Wheels({}, Events()).fetch(each)):
        (tmp_path / "cache/wheels").mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache/wheels" / wheel.name).symlink_to(wheel.file.source)
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    code = "raise RuntimeError('operator torchvision::nms does not exist')"
    make_wheel(tmp_path / "wheels", "torchvision", "0.0.1+other", code=code)
    use_only(monkeypatch, tmp_path / "wheels")
    with pytest.raises(DeployError, match=r"(?s)torchvision does not load beside PyTorch.*nms"):
        workspace.with_digits(digits_spec() | {"requirements": ["torchvision==0.0.1+other"]}).project().up()
