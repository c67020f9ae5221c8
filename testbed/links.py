"""Make the link of a host in a `Lab` long and lossy."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from testbed.hosts import run
from testbed.waiting import wait_until


def why_no_long_links():
    if not (shutil.which("vde_switch") and shutil.which("wirefilter") and Path("/dev/net/tun").exists()):
        return "a long link needs the vde-switch and vde-wirefilter packages, and tap devices"
    return None


@contextlib.contextmanager
def long_link(lab, host, round_trip_ms, jitter_ms=0, loss_percent=0):
    """Jitter and loss are those of each direction. It needs no netem, which many kernels lack."""
    near, far, bridge = (f"{host.namespace}{suffix}" for suffix in "nfb")
    with contextlib.ExitStack() as stack:
        run("ip", "link", "add", bridge, "type", "bridge")
        stack.callback(run, "ip", "link", "delete", bridge)
        run("ip", "link", "set", bridge, "up")
        for tap, master in ((near, bridge), (far, lab.bridge)):
            run("ip", "tuntap", "add", tap, "mode", "tap")
            stack.callback(run, "ip", "link", "delete", tap)
            run("ip", "link", "set", tap, "master", master, "up")
        switch = Path(stack.enter_context(tempfile.TemporaryDirectory()), "switch")
        stack.enter_context(_running("vde_switch", "--hub", "--tap", near, "--sock", switch))
        wait_until((switch / "ctl").exists)
        delay = f"{round_trip_ms / 2:g}+{jitter_ms}"
        stack.enter_context(_running("wirefilter", "-v", f"{switch}:tap://{far}", "-d", delay, "-l", loss_percent))
        run("ip", "link", "set", host.namespace, "master", bridge)
        stack.callback(run, "ip", "link", "set", host.namespace, "master", lab.bridge)
        yield


@contextlib.contextmanager
def _running(*command):
    """Both programs end when their input does."""
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()
