"""pip fetches the wheels, so uv has to look where pip does. It reads none of pip's settings itself."""

import ast
import os
import subprocess
import sys
from dataclasses import dataclass

from orchestrator.errors import DeployError

_SECTIONS = ("global", "download", ":env:")  # A later one overrides an earlier one.
_VARIABLES = {
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "constraint": ["UV_CONSTRAINT"],
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"],
    "timeout": ["UV_HTTP_TIMEOUT"],
}


@dataclass(frozen=True)
class PipSettings:
    values: dict[str, str]

    @classmethod
    def read(cls) -> "PipSettings":
        command = [sys.executable, "-m", "pip", "config", "list"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
        if done.returncode:
            raise DeployError(f"pip cannot read its settings. Mend them: {done.stdout or done.stderr}", "packages")
        listed = dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)
        values = {}
        for section in _SECTIONS:
            for key, value in listed.items():
                if key.startswith(f"{section}."):
                    values[key.removeprefix(f"{section}.").removeprefix("default-")] = ast.literal_eval(value).strip()
        return cls(values)

    @property
    def has_index(self) -> bool:
        return self.values.get("no-index", "").lower() not in ("1", "true", "yes", "on", "y", "t")

    @property
    def find_links(self) -> list[str]:
        return [os.path.expanduser(each) for each in self.values.get("find-links", "").split()]

    def for_uv(self, find_links: list[str]) -> dict[str, str]:
        """Its environment. An address may hold a password, which a command line would show to everyone here."""
        environment = {name: x for name, x in os.environ.items() if not name.startswith("UV_") or "CACHE" in name}
        for key, variables in _VARIABLES.items():
            if value := " ".join(self.values.get(key, "").split()):
                environment |= dict.fromkeys(variables, value.partition(".")[0] if key == "timeout" else value)
        return environment | {"UV_FIND_LINKS": ",".join(find_links)}
