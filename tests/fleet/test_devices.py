"""What a device must be, and which wheels it gets."""

from dataclasses import replace

import pytest

from orchestrator.compiler.release.platforms import Platform
from orchestrator.compiler.release.release import Environment
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet import fleet
from orchestrator.fleet.packages.wheels import Wheels
from tests.support.wheels import make_wheel, use_only

PI = {"python": [3, 11, 2], "system": "linux", "machine": "aarch64", "kernel": "6.6", "bits": 64, "glibc": [2, 36]}
PI_64, PI_32 = Platform.from_facts(PI), Platform.from_facts(PI | {"bits": 32})
MAC = Platform.from_facts(PI | {"system": "darwin", "machine": "arm64", "kernel": "24.1.0", "glibc": None})


@pytest.fixture
def pretend(monkeypatch):
    """Changes what real local devices say of themselves."""
    real = fleet.observe
    return lambda **facts: monkeypatch.setattr(fleet, "observe", lambda *x, **y: replace(real(*x, **y), **facts))


def fetch(platform, *pins, indexes=None):
    return [wheel.name for wheel in Wheels(indexes or {}, Events()).fetch(Environment("x", platform, pins, (), None))]


def test_a_32_bit_pi_hosts_anything_but_workers(workspace, pretend):
    pretend(platform=PI_32)
    obstacles = workspace.with_digits().project().plan().obstacles
    assert [device for device, _ in obstacles] == ["edge1", "edge2"]
    assert "c1 needs a 64-bit system, and python3 there is 32-bit (armv7l)" in obstacles[0][1]


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"platform": replace(PI_64, python=(3, 9, 2))}, "needs Python 3.10 or newer, and python3 there is 3.9.2"),
        ({"platform": replace(PI_64, version=(2, 27))}, "needs glibc 2.28"),
        ({"clock_ahead": -400 * 86_400}, "its clock is 400.0 days behind ours"),
        ({"free_bytes": 1000}, "has 1.0 kB free"),
    ],
)
def test_an_unfit_device_is_refused_before_anything_is_sent(workspace, pretend, facts, message):
    pretend(**facts)
    with pytest.raises(DeployError, match=message):
        workspace.with_digits().project().up()
    assert not workspace.slot("hub").exists()


@pytest.mark.parametrize(("platform", "torch"), [(PI_64, "torch==2.13.0+cpu"), (MAC, "torch==2.13.0")])
def test_pytorch_goes_only_where_workers_live(workspace, pretend, platform, torch):
    pretend(platform=platform)
    devices = workspace.with_digits().project().plan().devices
    pins = {name: [pin for each in device.install for pin in each.requirements] for name, device in devices.items()}
    assert {name: [pin for pin in each if "torch" in pin] for name, each in pins.items()} == {
        "hub": [],
        "edge1": [torch],
        "edge2": [torch],
    }


@pytest.mark.parametrize(("platform", "tag"), [(PI_64, "aarch64"), (PI_32, "armv7l"), (MAC, "arm64")])
def test_the_real_zenoh_wheel_is_fetched_for_the_devices_platform(platform, tag):
    [name] = fetch(platform, "eclipse-zenoh==1.10.2")
    assert tag in name


def test_dependencies_are_judged_for_the_device_and_a_cuda_build_is_never_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_CACHE", str(tmp_path / "cache"))
    links, index, tag = tmp_path / "links", tmp_path / "index", "cp311-cp311-manylinux_2_28_aarch64"
    make_wheel(links, "torch", "2.0", tag, requires=['nvidia-cublas; platform_machine == "aarch64"'])
    use_only(monkeypatch, links)
    index.mkdir()
    indexes = {"torch": index.as_uri()}

    with pytest.raises(DeployError, match="also needs nvidia-cublas"):
        fetch(PI_64, "torch==2.0")
    with pytest.raises(DeployError, match=r"cannot fetch torch==2.0\+cpu for Python 3.11 on linux aarch64"):
        fetch(PI_64, "torch==2.0+cpu", indexes=indexes)

    wheel = make_wheel(index / "torch", "torch", "2.0+cpu", tag, requires=['mkl; platform_machine == "x86_64"'])
    (index / "torch/index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "cache/wheels/._torch.whl").write_text("what a Mac leaves on a memory stick")
    assert fetch(PI_64, "torch==2.0+cpu", indexes=indexes) == [wheel.name]
