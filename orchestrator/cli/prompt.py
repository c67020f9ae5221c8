"""A question at the terminal, with a deadline."""

import atexit
import os
import select
import sys
import termios


def prompt(question: str, is_secret: bool, seconds: float) -> str | None:
    terminal = sys.stdin.fileno()
    usual, quiet = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    quiet[3] &= ~termios.ECHO

    def restore() -> None:
        termios.tcsetattr(terminal, termios.TCSANOW, usual)

    atexit.register(restore)  # Ctrl-C ends the main thread, not this one
    try:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, quiet if is_secret else usual)
        print(question, end="", file=sys.stderr, flush=True)
        answer = os.read(terminal, 4096) if select.select([terminal], [], [], seconds)[0] else b""
    finally:
        restore()
        atexit.unregister(restore)
    if is_secret or not answer:
        print(file=sys.stderr)
    return os.fsdecode(answer).rstrip("\r\n") if answer else None
