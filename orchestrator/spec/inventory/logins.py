"""A host's variables as the keys of a device."""

import difflib
import getopt
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from orchestrator.spec.inventory.hosts import Host, Place, Variables
from orchestrator.spec.inventory.yaml_format import VAULT
from orchestrator.spec.schema.cluster import DeviceSpec

T = TypeVar("T")
DeviceKeys = dict[str, object]

_OWN_KEYS = ("ipv4", "bind", "home")  # Ansible has no variables for these, so they are written deploy_ipv4 and so on
_OVER_SSH = ("ssh", "smart", "paramiko", "paramiko_ssh")
_SECRETS = re.compile(r"ansible_(ssh_)?(pass|password|private_key|private_key_passphrase)")
_FLAGS = {
    "-o": "{}",
    "-i": 'IdentityFile="{}"',
    "-J": "ProxyJump={}",
    "-l": "User={}",
    "-p": "Port={}",
    "-4": "AddressFamily=inet",
    "-6": "AddressFamily=inet6",
    "-A": "ForwardAgent=yes",
    "-C": "Compression=yes",
    "-q": "LogLevel=QUIET",
}


class HostLogin:
    def __init__(self, host: Host, variables: Variables, folder: Path) -> None:
        """Relative paths start at `folder`."""
        self._host = host
        self._variables = variables
        self._folder = folder

    def keys(self) -> DeviceKeys:
        self._refuse_other_connections()
        keys: DeviceKeys = {"ssh": self._destination()}
        if (python := self._setting("ansible_python_interpreter")) and not re.fullmatch(r"auto(_\w+)?", python[0]):
            keys["python"] = _checked("python", python[0].removeprefix("/usr/bin/env "), python[1])
        for key in _OWN_KEYS:
            if given := self._setting(f"deploy_{key}"):
                keys[key] = _checked(key, *given)
        if options := self._ssh_options():
            keys["ssh_options"] = options
        return keys

    def notes(self, device: DeviceSpec, keys: DeviceKeys) -> list[str]:
        """`device` is as the spec has it, and `keys` are what the inventory gives it."""
        return [*self._unused_secrets(), *self._misspellings(), *self._replacements(device, keys)]

    def _misspellings(self) -> Iterator[str]:
        """Playbooks have variables of their own, such as deploy_user, so only near misses count."""
        for name, variable in self._variables.items():
            key = name.removeprefix("deploy_")
            if key != name and key not in _OWN_KEYS and (near := difflib.get_close_matches(key, _OWN_KEYS, 1, 0.75)):
                yield f"{variable.place}: this is not used: did you mean 'deploy_{near[0]}'?"

    def _replacements(self, device: DeviceSpec, keys: DeviceKeys) -> Iterator[str]:
        """A value for a whole group is easily taken for a default, which the spec's own would beat."""
        for key, written, name in (
            ("python", device.python, "ansible_python_interpreter"),
            ("home", device.home, "deploy_home"),
        ):
            if written and keys.get(key, written) != written and name not in self._host.variables:
                yield (
                    f"{self._variables[name].place}: this replaces the spec's `{key}: {written}`. "
                    f"To choose for {self._host.name}, set {name} on that host's own entry"
                )

    def _unused_secrets(self) -> list[str]:
        advice = "this is not used: deploy asks at the terminal or through SSH_ASKPASS, and stores no secret of a login"
        return [f"{each.place}: {advice}" for name, each in self._variables.items() if _SECRETS.fullmatch(name)]

    def _setting(self, name: str) -> tuple[str, Place] | None:
        variable = self._variables.get(name)
        if variable is None or variable.value in (None, ""):
            return None
        if not isinstance(variable.value, str):
            raise variable.place.mistake("expected a single value", "write one, in quotes if it has brackets")
        if re.search(r"\{[{%]", variable.value) or variable.value.startswith(VAULT):
            raise variable.place.mistake("deploy neither fills in templates nor opens vaults", "write the value itself")
        return str(variable.value), variable.place

    def _either(self, name: str) -> tuple[str, Place] | None:
        """In Ansible the older spelling wins, even a group's over a host's newer one."""
        return self._setting(f"ansible_ssh_{name}") or self._setting(f"ansible_{name}")

    def _refuse_other_connections(self) -> None:
        if (kind := self._setting("ansible_connection")) and kind[0].removeprefix("ansible.builtin.") not in _OVER_SSH:
            fix = "remove it for this host, which needs an sshd; --on local simulates the whole cluster here"
            raise kind[1].mistake(f"deploy reaches devices over SSH, and not by '{kind[0]}'", fix)
        if (program := self._setting("ansible_ssh_executable")) and program[0] not in ("ssh", "/usr/bin/ssh"):
            raise program[1].mistake("deploy uses the `ssh` on your PATH", "remove it; a ProxyCommand may do the same")

    def _destination(self) -> str:
        destination, place = self._either("host") or (self._host.name, self._host.place)
        _checked("ssh", [destination], place)
        if ":" in destination:
            raise place.mistake(f"'{destination}' is not a host's name or address", "give a port as ansible_port")
        if user := self._either("user"):
            destination = f"{user[0]}@{destination.rpartition('@')[2]}"
            _checked("ssh", [destination], user[1])
        if port := self._either("port"):
            if not (re.fullmatch(r"[0-9]{1,5}", port[0]) and 0 < int(port[0]) < 65536):
                raise port[1].mistake(f"'{port[0]}' is not a port", "write a number from 1 to 65535")
            destination += f":{int(port[0])}"
        return destination

    def _ssh_options(self) -> list[str]:
        """In the order in which Ansible passes them, since the first value of a setting counts."""
        options = self._arguments("ansible_ssh_args")
        if key := self._either("private_key_file"):
            options += _checked("ssh_options", [_FLAGS["-i"].format(self._key_file(*key))], key[1])
        for name, keyword in (("timeout", "ConnectTimeout"), ("pkcs11_provider", "PKCS11Provider")):
            if given := self._setting(f"ansible_ssh_{name}"):
                options += _checked("ssh_options", [f"{keyword}={given[0]}"], given[1])
        if (checking := self._either("host_key_checking")) and checking[0].lower() in ("false", "no", "off", "0"):
            options.append("StrictHostKeyChecking=no")
        return options + self._arguments("ansible_ssh_common_args") + self._arguments("ansible_ssh_extra_args")

    def _arguments(self, name: str) -> list[str]:
        if not (given := self._setting(name)):
            return []
        text, place = given
        fix = f"use only {', '.join(_FLAGS)}, and put the rest in your ssh_config"
        try:
            flags, rest = getopt.getopt(shlex.split(text), "o:i:J:l:p:46ACq")
        except (ValueError, getopt.GetoptError) as error:
            raise place.mistake(f"deploy cannot pass this to ssh: {error}", fix) from None
        if rest:
            raise place.mistake(f"'{rest[0]}' is no option of ssh", "quote a value that has spaces")
        options = [
            _FLAGS[flag].format(self._key_file(value, place) if flag == "-i" else value) for flag, value in flags
        ]
        return _checked("ssh_options", options, place)

    def _key_file(self, text: str, place: Place) -> str:
        if text.startswith(("/", "~")):
            return text
        path = (self._folder / text).absolute()
        if not os.path.isfile(path):
            raise place.mistake(f"there is no key file {path}", "give its path from the inventory's folder, / or ~/")
        return str(path).replace("%", "%%")


def _checked(key: str, value: T, place: Place) -> T:
    """By the rules for that key of a device."""
    try:
        DeviceSpec.model_validate({key: value})
    except ValidationError as failure:
        mistake = failure.errors()[0]["ctx"]
        has_comment = re.search(r"\s[#;]", str(value))
        fix = "in a :vars section, a comment needs a line of its own" if has_comment else mistake["fix"]
        raise place.mistake(mistake["cause"], fix) from None
    return value
