"""Keep the values of a spec's `env` out of text that is saved with a run."""

import re
from collections.abc import Mapping

SHORTEST_SECRET = 8  # a shorter value, such as 1 or true, also turns up in text by chance


def hide_values(text: str, env: Mapping[str, str]) -> str:
    """Each value becomes `$NAME`."""
    names: dict[str, str] = {}
    for name, value in env.items():
        # Output is read line by line, and Python's errors quote a value with escapes.
        for form in (*value.splitlines(), repr(value)[1:-1]):
            if len(form.strip()) >= SHORTEST_SECRET:
                names[form.strip()] = name
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda match: f"${names[match[0]]}", text)
