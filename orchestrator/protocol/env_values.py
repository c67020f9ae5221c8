"""Keep the values of a spec's `env` out of text that is saved with a run."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

SHORTEST_SECRET = 8  # a shorter value, such as 1 or true, also turns up in text by chance
_GAP = " [...] "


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


def shortened(text: str, limit: int, env: Mapping[str, str]) -> str:
    """At most `limit` characters, from the start and the end. Each value is kept whole, or left out whole."""
    if len(text) <= limit:
        return text
    half = (limit - len(_GAP)) // 2
    forms = stand_ins(env)
    head_end, tail_start = half, len(text) - half
    while spans := _spans_across(text, head_end, forms):
        head_end = min(start for start, _ in spans)
    while spans := _spans_across(text, tail_start, forms):
        tail_start = max(end for _, end in spans)
    return text[:head_end] + _GAP + text[tail_start:]


def _spans_across(text: str, cut: int, forms: Iterable[str]) -> list[tuple[int, int]]:
    starts = {form: text.find(form, max(0, cut - len(form) + 1), cut + len(form) - 1) for form in forms}
    return [(start, start + len(form)) for form, start in starts.items() if start >= 0]
