"""A platform that lacks a wheel is told so, and only a network that is down is blamed."""

import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from orchestrator import locations
from orchestrator.compiler.release.platforms import Platform
from orchestrator.compiler.release.release import Environment
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet import fleet
from orchestrator.fleet.packages.missing_wheels import diagnose, offered_tags
from orchestrator.fleet.packages.wheels import Wheels
from tests.support.wheels import make_wheel, use_only

LINUX = Platform((3, 11, 2), "linux", "x86_64", 64, (2, 36))
MUSL, RISC_V = replace(LINUX, version=None), replace(LINUX, machine="riscv64")
INTEL_MAC = Platform((3, 12, 0), "darwin", "x86_64", 64, (14, 0))
OLD_MAC = Platform((3, 12, 0), "darwin", "arm64", 64, (13, 0))


@pytest.fixture
def pretend(monkeypatch):
    real = fleet.observe
    return lambda platform: monkeypatch.setattr(
        fleet, "observe", lambda *given, **named: replace(real(*given, **named), platform=platform)
    )


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "index").mkdir()
    use_only(monkeypatch, folder)
    return folder


def fetch(platform, *pins):
    return [wheel.name for wheel in Wheels({}, Events()).fetch(Environment("x", platform, pins, (), None))]


@pytest.mark.parametrize(
    ("platform", "devices", "words"),
    [
        (INTEL_MAC, "edge1 edge2", "torch==2.13.0 has no wheel for Python 3.12 on darwin x86_64, macOS 14"),
        (OLD_MAC, "edge1 edge2", "torch==2.13.0 has no wheel for Python 3.12 on darwin arm64, macOS 13"),
        (MUSL, "hub edge1 edge2", "eclipse-zenoh==1.10.2 has no wheel for Python 3.11 on linux x86_64, musl"),
        (RISC_V, "hub edge1 edge2", "eclipse-zenoh==1.10.2 has no wheel for Python 3.11 on linux riscv64"),
    ],
)
def test_plan_doctor_and_up_name_package_and_platform_with_no_network(
    workspace, pretend, index, platform, devices, words
):
    pretend(platform)
    project = workspace.with_digits().project()
    assert [name for name, cause in project.plan().obstacles if words in cause] == devices.split()
    assert any(each.code == "platform" and "has no wheel" in each.found for each in project.doctor().findings)
    with pytest.raises(DeployError, match=words):
        project.up()
    assert not workspace.slot("hub").exists()


def test_a_wheel_that_the_user_built_lifts_the_refusal(workspace, pretend, index):
    pretend(MUSL)
    locations.cache("wheels").mkdir(parents=True)
    make_wheel(locations.cache("wheels"), "eclipse_zenoh", "1.10.2", "cp39-abi3-musllinux_1_2_x86_64")
    assert "hub" not in dict(workspace.with_digits().project().plan().obstacles)


@pytest.mark.parametrize(
    ("platform", "advice"),
    [
        (RISC_V, "It has them for macosx_11_0_arm64, manylinux_2_28_x86_64. Use another device"),
        (replace(LINUX, python=(3, 15, 0)), "For that system it has cp311-cp311. Name such a Python"),
    ],
)
def test_what_an_index_has_instead_is_named(index, platform, advice):
    make_wheel(index, "pure")
    make_wheel(index, "native", "1.0+cpu", "cp311-cp311-manylinux_2_28_x86_64")
    make_wheel(index, "native", "1.0+cpu", "cp311-cp311-macosx_11_0_arm64")
    make_wheel(index, "native", "2.0", "py3-none-any")
    with pytest.raises(DeployError) as raised:
        fetch(platform, "pure==1.0", "native==1.0+cpu")
    assert raised.value.code == "platform"
    assert str(raised.value).startswith(f"native==1.0+cpu has no wheel for {platform}. {advice}")


def test_a_package_with_only_its_source_is_named(index):
    (index / "bare-1.0.tar.gz").touch()
    with pytest.raises(DeployError, match=r"bare==1\.0 has no wheel for .*only as source"):
        fetch(LINUX, "bare==1.0")


def test_an_index_that_is_down_may_have_the_wheel_so_the_network_is_named(index, monkeypatch):
    make_wheel(index, "native", "1.0", "cp311-cp311-macosx_11_0_arm64")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("no_proxy", "*")
        with pytest.raises(DeployError, match="Check this machine's network"):
            fetch(LINUX, "native==1.0")


def test_a_free_threaded_python_gets_its_own_wheels(index):
    usual, own = (
        make_wheel(index, "native", "1.0", f"cp314-{abi}-manylinux_2_28_x86_64") for abi in ("cp314", "cp314t")
    )
    platform = replace(LINUX, python=(3, 14, 0))
    free_threaded = replace(platform, is_free_threaded=True)
    assert fetch(platform, "native==1.0") + fetch(free_threaded, "native==1.0") == [usual.name, own.name]
    assert platform.wheel_key != free_threaded.wheel_key


@given(st.lists(st.text() | st.sampled_from(["native-1.0-", "-1.0.tar.gz", "cp311-", "none-any", ".whl", "%2B", " "])))
def test_any_log_gives_a_cause_or_none(pieces):
    cause = diagnose([Requirement("native==1.0")], LINUX, "".join(pieces))
    assert cause is None or cause.startswith("native==1.0 has no wheel")


@pytest.mark.parametrize(("kernel", "version"), [("19.6.0", (10, 15)), ("24.1.0", (15, 0)), ("25.0.0", (26, 0))])
def test_the_version_of_macos_follows_from_its_kernel(kernel, version):
    facts = {"python": [3, 12, 0], "system": "darwin", "machine": "x86_64", "kernel": kernel, "bits": 64, "glibc": None}
    platform = Platform.from_facts(facts)
    assert platform.version == version and "macosx_10_12_x86_64" in platform.platform_tags()


def test_the_playbook_lists_the_platforms_for_which_the_index_has_zenoh(tmp_path):
    playbook = yaml.safe_load(locations.bundled("playbooks", "native", "playbook.yaml").read_text())
    [pin] = (Requirement(text) for text in playbook["requirements"] if "zenoh" in text)
    asking = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--platform=none", str(pin)]
    subprocess.run([*asking, "--dest", tmp_path, "--log", tmp_path / "log"], capture_output=True)
    published = {tag.platform for tag in offered_tags(pin, (tmp_path / "log").read_text())}
    aliases = ("win", "manylinux2014", "macosx_10_12_universal2")
    assert {tag for tag in published if not tag.startswith(aliases)} == set(playbook["wheel_platforms"][pin.name])


@pytest.mark.parametrize("python", [(3, minor, 0) for minor in range(10, 16)])
@pytest.mark.parametrize("platform", [LINUX, OLD_MAC], ids=["linux", "mac"])
def test_each_promised_python_has_one_pin_of_pytorch_and_one_of_numpy(platform, python):
    lines = locations.bundled("playbooks", "pytorch.txt").read_text().splitlines()[1:]
    names = [pin.name for pin in map(Requirement, lines) if replace(platform, python=python).applies(pin)]
    assert (names.count("torch"), names.count("numpy")) == (1, 1)
