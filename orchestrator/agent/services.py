"""systemd, where a device has it: to start entities at boot, and to keep them from ending at logout."""

from __future__ import annotations

import os
import sys
import zlib

from . import commands, processes
from .records import SERVICE
from .slot import Refusal, remove_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request
    from .slot import Slot

STARTER = "\0starter\0"
UNITS_FOLDER = "~/.config/systemd/user"
_EMPTY_LIST = "as 0"  # as busctl prints it
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def configure(request: Request, text: str | None) -> None:
    """Have the slot's entities started at boot, or with no `text`, not any more."""
    slot = request.slot
    if earlier := SERVICE.read(slot.root):
        remove_file(earlier["link"])
        remove_file(earlier["unit"])
        SERVICE.remove(slot.root)
    if text:
        _linger("start at boot")
        folder = os.path.expanduser(UNITS_FOLDER)
        name = _unit_name(slot)
        path = os.path.join(folder, name)
        link = os.path.join(folder, "default.target.wants", name)
        filled = _filled(text, _save_starter(slot))
        SERVICE.write(slot.root, {"text": text, "unit": path, "link": link})
        os.makedirs(os.path.dirname(link), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(filled)
        if not os.path.lexists(link):
            os.symlink(path, link)


def installed(slot: Slot) -> str | None:
    """The `text` of the slot's service. If that would now give another file, as under another Python, the file's."""
    service = SERVICE.read(slot.root)
    if not (service and os.path.exists(service["link"])):
        return None
    written = processes.read(service["link"]).decode(errors="replace")
    return service["text"] if written == _filled(service["text"], slot.path("starter")) else written


def _unit_name(slot: Slot) -> str:
    """While a device moves to another `home`, it has a slot in each, and each has a service."""
    home = f":{zlib.crc32(os.fsencode(slot.home)):08x}" if os.environ.get("DEPLOY_HOME") else ""
    return f"deploy-{slot.cluster}:{slot.device}{home}.service"


def _filled(text: str, starter: str) -> str:
    return text.replace(commands.PYTHON, _quoted(sys.executable)).replace(STARTER, _quoted(starter))


def logout_kills() -> bool:
    """Whether logind will end every process of this login when it closes."""
    if not os.path.isdir("/run/systemd/system") or b"/session-" not in processes.read("/proc/self/cgroup"):
        return False
    settings = "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"
    code, output = _run("busctl", "get-property", *_LOGIND, *settings)
    if code:
        return False
    is_on, only, excluded = output.splitlines()
    me = f'"{_user()}"'
    is_root = os.getuid() == 0
    if me in excluded or (is_root and excluded == _EMPTY_LIST):
        return False
    if only != _EMPTY_LIST:
        return me in only
    return is_on == "b true"


def launch_outside_session(slot: Slot, names: list[str]) -> None:
    _linger("outlive the login, since logind has KillUserProcesses=yes")
    scope = "systemd-run", "--user", "--scope", "--quiet", "--collect", f"--description=deploy {slot.cluster}"
    code, output = _run(*scope, sys.executable, "-I", "-S", "-X", "utf8", _save_starter(slot), *names)
    if code:
        raise Refusal(
            f"logind would end the entities at logout, and systemd-run fails: {output}. Mend `systemd --user`.",
            "systemd",
        )


def linger_needed(request: Request, autostart: bool) -> str | None:
    """The login's name, if `up` would have to turn its lingering on."""
    return _user() if (autostart or logout_kills()) and not _lingers() else None


def _lingers() -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{_user()}")


def _linger(purpose: str) -> None:
    if not _lingers():
        code, output = _run("loginctl", "--no-ask-password", "enable-linger")
        if code:
            fix = f"Run `sudo loginctl enable-linger {_user()}` there."
            raise Refusal(
                f"the login must linger for entities to {purpose}, and loginctl says: {output}. {fix}", "systemd"
            )


def _save_starter(slot: Slot) -> str:
    """A copy of this agent, which Python can run as a folder."""
    from .loader import SOURCES

    folder = slot.path("starter")
    settings = {"DEPLOY_HOME": slot.home, "PATH": os.environ.get("PATH", os.defpath)}
    main = (
        f"import os, sys\nos.environ.update({settings!a})\nfrom {__package__} import unattended\n"
        f"unattended.main({[slot.realm, slot.cluster, slot.device]!a}, sys.argv[1:])\n"
    )
    os.makedirs(os.path.join(folder, str(__package__)), exist_ok=True)
    for name, source in {"__main__": main, **{f"{__package__}/{key}": text for key, text in SOURCES.items()}}.items():
        with open(os.path.join(folder, f"{name}.py"), "w", encoding="utf-8") as file:
            file.write(source)
    return folder


def _quoted(text: str) -> str:
    """For the inside of double quotes in a systemd command line."""
    for special, safe in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
        text = text.replace(special, safe)
    return text


def _user() -> str:
    import pwd

    return pwd.getpwuid(os.getuid()).pw_name


def _run(*command: str) -> tuple[int, str]:
    import subprocess

    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        return 1, str(error)
    return done.returncode, (done.stderr if done.returncode else done.stdout).strip().rstrip(".")
