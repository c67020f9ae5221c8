"""Helpers for tests that run under other Pythons."""

import json
import shlex
import subprocess

import psutil

from orchestrator import locations


def write_script(path, *command):
    """A program that runs `command` with its own arguments added."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


def programs(workspace, **options):
    """What the kernel runs for each entity."""
    return {name: psutil.Process(pid).exe() for name, pid in workspace.pids(**options).items()}


def facts_of(python):
    program = (
        "import json, sys; sys.path.append(sys.argv[1]); from agent.observe import facts; print(json.dumps(facts('/')))"
    )
    return json.loads(subprocess.check_output([python, "-I", "-S", "-B", "-c", program, locations.PACKAGE]))
