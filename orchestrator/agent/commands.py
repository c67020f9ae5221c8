"""Turn a playbook's command into a process, filling in what only the device knows."""

from __future__ import annotations

import json
import os
import sys
import time

from . import oom, processes
from .masking import Mask
from .records import LAST_STEP
from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import IO

    from orchestrator.protocol.agent_calls import Command, ReaderReply

    from .request import Request
    from .slot import Slot

# No spec or playbook can hold a NUL, so these cannot be mistaken for a user's text.
RELEASE = "\0release\0"
PYTHON = "\0python\0"
READING_SECONDS = 6 * 3600


def prepare(slot: Slot, release: str, job: Command) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment of `job`, to be run in `release`."""

    def fill(text: str) -> str:
        return text.replace(RELEASE, release).replace(PYTHON, sys.executable)

    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SSH_"))}
    environment.update(
        PYTHONPATH=os.pathsep.join([release, *map(slot.environment, job["environments"])]),
        PYTHONUNBUFFERED="1",
        PYTHONUTF8="1",  # names and values are sent as UTF-8, whatever the login's locale
        DEPLOY_RELEASE=release,
        DEPLOY_DATA=slot.path("data"),
    )
    environment.update({name: fill(value) for name, value in job["env"].items()})
    if secret_names := {stand_in.lstrip("$") for stand_in in job.get("masked", {}).values()}:
        environment["DEPLOY_SECRETS"] = " ".join(sorted(secret_names))
    return [fill(argument) for argument in job["command"]], environment


def describe_exit(code: int) -> str:
    import signal

    return f"exited with status {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"


def describe_oom_kill(victim: str) -> str:
    return f"ran out of memory, and the kernel killed {victim}"


def run(request: Request, job: Command, release: str, purpose: str, seconds: float, given: bytes = b"") -> bytes:
    """Run a command to its end, and leave none of its children behind. Returns the last line that it printed."""
    import subprocess
    import tempfile

    arguments, environment = prepare(request.slot, release, job)
    token = environment[processes.TOKEN] = os.urandom(16).hex()
    deadline = time.monotonic() + seconds
    watch = oom.OomWatch(request.slot)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                arguments, env=environment, cwd=release, stdin=stdin, stdout=output, stderr=output
            )
        except OSError as error:
            raise Refusal(
                f"{purpose} cannot run {arguments[0]}: {error.strerror}. Check the playbook.", "command_failed"
            ) from None
        try:
            identity = processes.identify(process.pid)
            while process.poll() is None and time.monotonic() < deadline:
                watch.look(identity)
                request.pause(0.02)
            code = process.poll()
        finally:
            processes.end(roots=[], tokens=[token], pause=time.sleep)
        if code != 0:
            outcome = f"did not finish in {seconds:.0f} s" if code is None else describe_exit(code)
            if code in oom.KILLED and watch.claim():
                outcome = describe_oom_kill("it")
            last = "".join(f"\n    {line}" for line in _last_lines(output, Mask(job.get("masked", {}))))
            raise Refusal(f"{purpose} {outcome}. Its last output:{last or ' none'}", "command_failed")
        output.seek(0)
        return output.read().rstrip().rpartition(b"\n")[2]


def _last_lines(output: IO[bytes], mask: Mask) -> list[str]:
    """Far more is masked than is shown, so that no part of a secret is left where the text was cut."""
    output.seek(max(0, os.fstat(output.fileno()).st_size - (1 << 20)))
    return mask.apply(output.read())[-4000:].decode(errors="replace").splitlines()[-20:]


def ask(request: Request, job: Command, question: Mapping[str, object]) -> ReaderReply:
    """Put a question in JSON to a program of the current release. What it caches goes with the cluster's files."""
    job = {**job, "env": {**job["env"], "DEPLOY_CACHE": request.slot.path("cache")}}
    release = os.path.realpath(request.slot.path("current"))
    last_line = run(request, job, release, "reading the data", READING_SECONDS, given=json.dumps(question).encode())
    reply: ReaderReply = json.loads(last_line)
    return reply


def run_step(request: Request, job: Command, seconds: float, again: bool) -> None:
    """Run the playbook's last step, unless it has succeeded as it is and nothing was started since."""
    slot = request.slot
    last = LAST_STEP.read(slot.root) or {}
    if again or last.get("job") != job:
        LAST_STEP.write(slot.root, {})
        run(request, job, os.path.realpath(slot.path("current")), "the playbook's when_ready step", seconds)
        LAST_STEP.write(slot.root, {"job": job})
