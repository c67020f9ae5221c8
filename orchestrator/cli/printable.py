"""Make text safe to print."""

import re


def printable(text: str) -> str:
    """Text from a device or a file may not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", re.sub(r"\x1b\[[0-9;]*m|\r", "", text))
