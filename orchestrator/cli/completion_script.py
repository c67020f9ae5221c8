"""Typer installs the shell's completion script over any file of that name, and `deploy` is a common name."""

import sys
from pathlib import Path

_SCRIPTS = {
    "bash": ".bash_completions/deploy.sh",
    "zsh": ".zfunc/_deploy",
    "fish": ".config/fish/completions/deploy.fish",
}


def require_own_script() -> None:
    import shellingham
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    from orchestrator.cli.terminal import show_error
    from orchestrator.errors import UsageError

    try:
        shell = shellingham.detect_shell()[0]
    except shellingham.ShellDetectionFailure:
        return  # Typer says so
    if shell not in _SCRIPTS:
        return
    path = Path.home() / _SCRIPTS[shell]
    script = get_completion_script(prog_name="deploy", complete_var="_DEPLOY_COMPLETE", shell=shell)
    if path.is_file() and path.read_bytes().strip() != script.encode():
        show_error(f"{path} is not deploy's own script, so it is kept. Move it, or use `deploy --show-completion`.")
        sys.exit(UsageError.exit_code)
