"""Keep the values of a spec's `env` out of text that is saved with a run."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote

SHORTEST_SECRET = 8  # a shorter value, such as 1 or true, also turns up in text by chance


def stand_ins(env: Mapping[str, str]) -> dict[str, str]:
    """`$NAME`, for each form in which a value may turn up."""
    found: dict[str, str] = {}
    for name, value in env.items():
        if len(value.strip()) < SHORTEST_SECRET:
            continue
        # Output is read line by line, and errors quote a value with the escapes of Python, of JSON or of a URL.
        escaped = repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="surrogateescape")
        for form in (*value.splitlines(), *escaped):
            if len(form.strip()) >= SHORTEST_SECRET:
                found[form.strip()] = f"${name}"
    return found


def hide_values(text: str, env: Mapping[str, str]) -> str:
    """Each value becomes `$NAME`."""
    names = stand_ins(env)
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda match: names[match[0]], text)
