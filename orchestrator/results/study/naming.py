"""Name runs by the settings in which they differ."""

import collections
from collections.abc import Sequence

from orchestrator.results.study.rows import Settings
from orchestrator.spec.plain_values import identity, value_text

_VAGUE_WORDS = ("type", "path", "name", "file")


def differences(specs: Sequence[object]) -> list[Settings]:
    """For each spec, its values of the keys on which not all agree. The keys are dotted, as for `--set`."""
    columns = _differing([], list(specs))
    return [{key: values[place] for key, values in columns.items()} for place in range(len(specs))]


def varied_keys(everyone: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for settings in everyone for key in settings)
    return [key for key in keys if len({identity(settings.get(key)) for settings in everyone}) > 1]


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """For each key, as few of its last words as tell it from the others."""
    uses = collections.Counter(ending for key in keys for ending in endings(key))

    def is_telling(ending: str) -> bool:
        return uses[ending] == 1 and ending not in _VAGUE_WORDS and not ending[:1].isdecimal()

    return {key: next(filter(is_telling, endings(key)), key) for key in keys}


def endings(key: str) -> list[str]:
    """The shortest first."""
    words = key.split(".")
    return [".".join(words[-length:]) for length in range(1, len(words) + 1)]


def name_of(settings: Settings, keys: dict[str, str]) -> str:
    """`keys` are those to name, each with its short form. Those that are unset are left out, unless all are."""
    keys = {key: short for key, short in keys.items() if settings.get(key) is not None} or keys
    return ", ".join(f"{short}={value_text(settings.get(key))}" for key, short in keys.items())


def _differing(path: list[str], values: list[object]) -> dict[str, list[object]]:
    if len(set(map(identity, values))) < 2:
        return {}
    parts = [part for part in map(_parts, values) if part is not None]
    # Mappings with no key in common, such as {shards: 2} and {dirichlet: 0.5}, read better whole.
    if len(parts) < len(values) or (path and not set(parts[0]).intersection(*parts)):
        return {".".join(path): values}
    columns: dict[str, list[object]] = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        columns |= _differing([*path, key], [part.get(key) for part in parts])
    return columns or {".".join(path): values}  # Lists may differ only in their order.


def _parts(value: object) -> dict[str, object] | None:
    """Those of a mapping, or of a list of mappings. An item goes by its name, as a phase does, or else by its place."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return {str(item.get("name", place)): item for place, item in enumerate(value)}
    return None
