"""`--set KEY=A,B`: several values for each key, and their combinations."""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import yaml

from orchestrator.errors import UsageError
from orchestrator.spec.overrides import plain_value
from orchestrator.spec.plain_values import identity
from orchestrator.spec.settings import GivenSettings, Setting, as_json, read_settings

MAX_TRIALS = 10_000
SEED_KEY = "experiment.seed"
Combination = tuple[Setting, ...]


@dataclass(frozen=True)
class Axis:
    key: str
    values: tuple[Setting, ...]


@dataclass(frozen=True)
class Grid:
    """What a sweep runs: each combination with each seed."""

    axes: tuple[Axis, ...]  # without the seed's
    combinations: list[Combination]
    seed_count: int
    named_seeds: tuple[int, ...]  # those that `--set` gave
    sample_seed: int | None  # None unless the combinations are drawn

    @property
    def varied(self) -> list[str]:
        return [axis.key for axis in self.axes if len(axis.values) > 1]

    def seeds(self, of_spec: int) -> Sequence[int]:
        if len(self.named_seeds) > 1:
            return self.named_seeds
        first = self.named_seeds[0] if self.named_seeds else of_spec
        return range(first, first + self.seed_count)


def read_grid(given: GivenSettings | None, seeds: int | None, sample: int | None, sample_seed: int | None) -> Grid:
    for option, number in (("--seeds", seeds), ("--sample", sample)):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise UsageError(f"{option} is {number}. Give a whole number of 1 or more.")
    if sample is None and sample_seed is not None:
        raise UsageError("--sample-seed chooses the sample, and there is none. Add --sample N, or drop it.")
    everything = read_axes(given)
    if not everything and seeds is None:
        raise UsageError("there is nothing to sweep. Give --set KEY=A,B or --seeds N, or both.")
    axes = tuple(axis for axis in everything if axis.key != SEED_KEY)
    named_seeds = tuple(_seed(value) for axis in everything if axis.key == SEED_KEY for value in axis.values)
    if len(named_seeds) > 1 and seeds is not None:
        raise UsageError(f"--seeds does not go with several values for {SEED_KEY}. Drop one of the two.")
    seed_count = seeds or len(named_seeds) or 1
    size = math.prod(len(axis.values) for axis in axes)
    chosen = min(size, sample or size)
    if chosen * seed_count > MAX_TRIALS:
        raise UsageError(
            f"that is {chosen * seed_count:,} trials, and a sweep has {MAX_TRIALS:,} at most. Give fewer values or "
            "seeds, or draw some of the combinations with --sample N."
        )
    sample_seed = None if sample is None else sample_seed or 0
    numbers = range(size) if chosen == size else _draw(size, chosen, sample_seed)
    return Grid(axes, [_combination(axes, number) for number in numbers], seed_count, named_seeds, sample_seed)


def read_axes(given: GivenSettings | None, option: str = "--set") -> list[Axis]:
    """In a mapping, a list has the values of its key, and anything else is the key's one value."""
    if isinstance(given, Mapping):
        texts = [(str(key), _python_values(str(key), values)) for key, values in given.items()]
    else:
        texts = [(each.key, split_values(each, option)) for each in read_settings(given, option)]
    axes: dict[str, Axis] = {}
    for key, values in texts:
        if key in axes:
            raise UsageError(f"{option} {key} is given twice. Put all its values in one, with commas between them.")
        axes[key] = Axis(key, tuple(Setting(key, text) for text in values))
        _require_distinct(axes[key], option)
    return list(axes.values())


def split_values(setting: Setting, option: str = "--set") -> list[str]:
    """They are read as the items of a YAML list, so a comma within brackets or quotes divides nothing."""
    text = f"[{setting.yaml}]"
    values = []
    depth = start = end = 0
    try:
        for event in yaml.parse(text, Loader=yaml.SafeLoader):
            assert event.start_mark and event.end_mark
            if isinstance(event, yaml.NodeEvent) and depth == 1:
                start = event.start_mark.index
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            is_end_of_value = isinstance(event, yaml.ScalarEvent | yaml.AliasEvent | yaml.CollectionEndEvent)
            if is_end_of_value and depth == 1:
                end = event.end_mark.index
                values.append(text[start:end].strip())
    except yaml.YAMLError:  # Its message would quote the values, which may be secret.
        values = []
    if not values or text[end:].strip() != "]":
        raise UsageError(
            f"{option} {setting.key}: these are not values with commas between them. Check for an empty value, which "
            "is written null, and for open brackets. Put YAML's quotes around text that has any of , [ ] { } # ? *"
        )
    return values


def _python_values(key: str, values: object) -> list[str]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | Mapping) or not isinstance(values, Collection):
        return [as_json(values)]
    if not 1 <= len(values) <= MAX_TRIALS:
        raise UsageError(f"{key} has {len(values):,} values. Give it from 1 to {MAX_TRIALS:,}.")
    texts = [as_json(value) for value in values]
    return texts if isinstance(values, Sequence) else sorted(texts)  # A set's order differs between processes.


def _require_distinct(axis: Axis, option: str) -> None:
    places: dict[str, int] = {}
    for place, value in enumerate(axis.values, 1):
        first = places.setdefault(identity(plain_value(value)), place)
        if first != place:
            raise UsageError(f"{option} {axis.key}: values {first} and {place} are the same. Remove one of them.")


def _seed(setting: Setting) -> int:
    value = plain_value(setting)
    if type(value) is not int:
        raise UsageError(f"--set {SEED_KEY}: {setting.yaml} is no seed. Give whole numbers.")
    return value


def _draw(size: int, wanted: int, seed: int | None) -> list[int]:
    """One by one, so that the grid may have any size, and a larger sample holds a smaller one of the same seed."""
    generator = random.Random(seed)
    drawn: set[int] = set()
    while len(drawn) < wanted:
        drawn.add(generator.randrange(size))
    return sorted(drawn)


def _combination(axes: Sequence[Axis], number: int) -> Combination:
    """The last key changes fastest."""
    values = []
    for axis in reversed(axes):
        number, place = divmod(number, len(axis.values))
        values.append(axis.values[place])
    return tuple(reversed(values))
