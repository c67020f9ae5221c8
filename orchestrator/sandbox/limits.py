"""A simulated device's limits. One that this engine or kernel cannot enforce is refused, never ignored."""

from orchestrator.errors import DeployError
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.image import image_name
from orchestrator.spec.cluster import Hardware
from orchestrator.templating import render
from orchestrator.wording import some

_PROBES = {"rate": Hardware(rate=10**6), "delay": Hardware(delay=0.001), "loss": Hardware(loss=1)}
_MODULES = {"rate": "sch_tbf", "delay": "sch_netem", "loss": "sch_netem"}


def link_script(hardware: Hardware, ipv4: str) -> str:
    return render("link.sh.j2", hardware=hardware, ipv4=ipv4).decode() if hardware.impairments else ""


def require_support(engine: Engine, devices: dict[str, Hardware]) -> None:
    def users(key: str) -> list[str]:
        return [name for name, hardware in devices.items() if getattr(hardware, key)]

    causes = {}
    if users("cpus") or users("memory"):
        with engine.api("describe itself") as api:
            info = api.info()
        if not info["MemoryLimit"]:
            causes["memory"] = "the engine has no memory controller"
        if not info["CpuCfsQuota"]:
            causes["cpus"] = "the engine has no CPU controller"
        elif any((each.cpus or 0) > info["NCPU"] for each in devices.values()):
            causes["cpus"] = f"the engine has only {info['NCPU']}"
    for key in filter(users, _PROBES):
        command = ["run", "--rm", "--network", "none", "--cap-add", "NET_ADMIN", image_name()]
        done = engine.attempt([*command, "sh", "-ec", link_script(_PROBES[key], "127.0.0.1")], 60)
        if done.returncode:
            said = (done.stdout.strip().splitlines() or [""])[-1]
            causes[key] = f"the kernel needs {_MODULES[key]}, sch_htb, ifb and act_mirred, and says: {said}"
    if refused := [f"\n  `{key}` on {some(users(key))}: {cause}" for key, cause in causes.items() if users(key)]:
        fix = "Remove those keys, or use an engine that has what they need."
        raise DeployError(
            f"this Docker engine cannot simulate all that the spec asks:{''.join(refused)}\n{fix}", "docker_unsupported"
        )
