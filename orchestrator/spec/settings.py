"""`--set KEY=VALUE`: a value that stands in for the spec's own, for one command."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.errors import UsageError
from orchestrator.spec.redaction import HIDDEN

# A mapping has Python values. A string is KEY=VALUE as on the command line, with the value in YAML.
GivenSettings = Mapping[str, object] | Sequence[str]


@dataclass(frozen=True)
class Setting:
    key: str
    yaml: str = field(repr=False)

    @property
    def is_secret(self) -> bool:
        return self.key.partition(".")[0] == "env"

    def shareable(self) -> str:
        """As KEY=VALUE, for a file that others may read."""
        return f"{self.key}={HIDDEN if self.is_secret else self.yaml}"


def read_settings(given: GivenSettings | None, name: str = "--set") -> tuple[Setting, ...]:
    if isinstance(given, Mapping):
        return tuple(Setting(str(key), as_json(value)) for key, value in given.items())
    options = [given] if isinstance(given, str) else given or []
    return tuple(_read_option(option, name) for option in options)


def as_json(value: object) -> str:
    """JSON is also YAML. NumPy's values become plain ones, and a path becomes its text."""
    try:
        return json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a spec cannot hold this: {error}. Use mappings, lists, text and numbers.") from None


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _read_option(option: str, name: str) -> Setting:
    key, equals, text = option.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"{name} {key}: this is not KEY=VALUE. Write, for example, {name} experiment.batch_size=64.")
    return Setting(key.strip(), text)
