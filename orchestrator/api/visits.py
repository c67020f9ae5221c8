"""The steps of `exec`, `fetch` and `ssh`. They need a login to each device, and no cluster that is up."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator import locations
from orchestrator.agent import downloads, execution
from orchestrator.api.selection import Selection
from orchestrator.errors import UsageError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.download import Download, Fetched, download_from_each
from orchestrator.fleet.inspect.secret_files import leave_out_secrets
from orchestrator.fleet.ssh.config import resolve
from orchestrator.fleet.ssh.openssh import quoted
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import suggest
from orchestrator.wording import some


def unsurveyed_fleet(chosen: Selection) -> contextlib.closing[Fleet]:
    """No device has been logged in to yet, so that one that is slow to answer holds up no other."""
    return contextlib.closing(chosen.fleet())


def command_words(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str):
        raise UsageError("a command is a list of arguments, which no shell reads. For one, write ['sh', '-c', TEXT].")
    words = [str(word) for word in command]
    if any("\0" in word for word in words):
        raise UsageError("an argument of the command holds a NUL character. Remove it.")
    return words


def fetch(chosen: Selection, path: str, out: Path, events: Events, *, replaces: bool) -> Fetched:
    if not path or "\0" in path:
        raise UsageError(f"{path!r} is not a path. Name a file or folder on the devices.")
    with unsurveyed_fleet(chosen) as fleet:

        def prepare(device: str) -> Download:
            connection = fleet.connect(fleet.hosts[device])
            listing = connection.call(downloads.find, path=path)
            leave_out_secrets(listing)
            return Download(connection, listing, out, events, replaces)

        return download_from_each(fleet.hosts, prepare)


def login_command(chosen: Selection, name: str, command: Sequence[str], has_terminal: bool) -> list[str]:
    """What to run here to get a shell on the device, or to run `command` there."""
    device = _one_device(chosen, name)
    with unsurveyed_fleet(chosen) as fleet:
        host = fleet.hosts[device]
        if chosen.target.name == "local":
            folder = fleet.connect(host).call(execution.working_folder)
            script = f'cd "$1" && export {execution.DEVICE_VARIABLE}="$2" && shift 2 && exec "$@"'
            return ["/bin/sh", "-c", script, "deploy", folder, device, *(command or [os.environ.get("SHELL", "sh")])]
    if chosen.target.makes_devices:
        from orchestrator.api.containers import docker_target

        login = resolve(device, docker_target(chosen.target).ssh_config_for(device), {})
    else:
        login = resolve(str(host.ssh), host.ssh_config, {}, host.ssh_options)
    options = []
    if (accepted := locations.home("known_hosts")).exists():  # the keys that the user has let deploy trust
        options += ["-o", "UserKnownHostsFile=" + " ".join(map(quoted, [*login.known_hosts, accepted]))]
    if command:
        options += ["-o", "RemoteCommand=none", "-t" if has_terminal else "-T"]
    program, *arguments = login.command
    return [program, *options, *arguments, *(["--", shlex.join(command)] if command else [])]


def _one_device(chosen: Selection, name: str) -> str:
    """An entity or a worker stands for its device."""
    cluster = chosen.cluster
    cluster.raise_device_problems()
    aliases = cluster.aliases()
    devices = cluster.devices_named(name) or [*dict.fromkeys(cluster.entities[x].device for x in aliases.get(name, ()))]
    if not devices and (named := _devices_of_host(cluster, name)):
        which = named[0] if len(named) == 1 else f"one of {some(named)}"
        raise UsageError(f"'{name}' is the inventory's name for the device {which}. Use the device's name.")
    if not devices:
        raise UsageError(f"there is no device or entity '{name}': {suggest(name, [*cluster.devices, *aliases], '')}")
    if len(devices) > 1:
        raise UsageError(f"'{name}' stands for {some(devices)}. Name one of them, or use `deploy exec`.")
    return devices[0]


def _devices_of_host(cluster: Cluster, name: str) -> list[str]:
    """The devices that come from the inventory's line for this host. A line with a range gives several."""
    from orchestrator.spec.inventory.hosts import Inventory
    from orchestrator.spec.inventory.overlay import read_inventory
    from orchestrator.spec.inventory.text_file import TextFile

    overlay = cluster.overlay
    inventory = read_inventory(TextFile(overlay.path), cluster.devices) if overlay else None
    if not overlay or not isinstance(inventory, Inventory) or name not in inventory.hosts:
        return []
    listed = [device for device in cluster.devices if overlay.has(("devices", device))]
    return [device for device in listed if overlay.line(("devices", device)) == inventory.hosts[name].place.line]
