"""Sort any runs into rows, by what each was made from."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import SPEC_FILE
from orchestrator.results.record import RunResult
from orchestrator.results.study.naming import differences, name_of, short_keys
from orchestrator.results.study.rows import Row, Settings, StudyRun
from orchestrator.spec.document import Document
from orchestrator.spec.grid import SEED_KEY
from orchestrator.spec.plain_values import identity, with_numbers
from orchestrator.spec.redaction import redact
from orchestrator.storage import short_hash

# How the names of a record's ingredients start, for the files that a spec only names.
_CONTENTS = {
    "code": ("the file ",),
    "data": ("the data of ", "the validation data "),
    "first weights": ("the first weights of ",),
}
_KEYS_OF_DATA = {"data", "validation_data", "split"}


def group_runs(results: Sequence[RunResult]) -> list[Row]:
    """Runs share a row if their specs differ only in the seed, and their code, data and target are the same."""
    groups: dict[str, list[RunResult]] = {}
    origins: dict[str, tuple[Settings, Settings]] = {}
    for result in {result.folder.resolve(): result for result in results}.values():
        origin = _spec(result), _circumstances(result)
        key = identity(list(origin))
        origins[key] = origin
        groups.setdefault(key, []).append(result)
    in_specs = differences([spec for spec, _ in origins.values()])
    beyond = differences([circumstances for _, circumstances in origins.values()])
    if _explains_data(in_specs):
        beyond = [{key: value for key, value in each.items() if key != "data"} for each in beyond]
    return [
        Row(settings | more, _one_for_each_seed(group))
        for settings, more, group in zip(in_specs, beyond, groups.values(), strict=True)
    ]


def run_names(results: Sequence[RunResult]) -> list[str]:
    """For each run, the keys of its spec on which not all agree, with its values."""
    everyone = differences([_spec(result) for result in results])
    keys = short_keys(list(everyone[0]))
    return [name_of(settings, keys) for settings in everyone]


def _spec(result: RunResult) -> Settings:
    """Without the seed. If the folder has no spec to read, what `--set` gave stands in."""
    path = result.folder / SPEC_FILE
    try:
        spec = with_numbers(Document(path, redact(path.read_bytes()).text).root)
    except (FileNotFoundError, UsageError):
        return {key: value for key, value in result.typed.settings.items() if key != SEED_KEY}
    assert isinstance(spec, dict)
    if isinstance(experiment := spec.get("experiment"), dict):
        experiment.pop("seed", None)
    return spec


def _circumstances(result: RunResult) -> Settings:
    record = result.typed
    found: Settings = {"on": record.target, "without": record.without or None, "deploy": record.deploy}
    parts = {
        name: digest
        for section in record.ingredients.values()
        if isinstance(section, dict)
        for name, digest in section.items()
    }
    for title, starts in _CONTENTS.items():
        digests = sorted({digest for name, digest in parts.items() if name.startswith(starts)})
        found[title] = short_hash(digests)[:8] if digests else None
    return found


def _explains_data(in_specs: list[Settings]) -> bool:
    """One file has another hash if it is read in another way, as for a split by a column."""
    has_such_key = any(_KEYS_OF_DATA.intersection(key.split(".")) for key in in_specs[0])
    return has_such_key and len(set(map(identity, in_specs))) == len(in_specs)


def _one_for_each_seed(group: list[RunResult]) -> list[StudyRun]:
    """A seed that counted twice would make the deviation look smaller. Its latest complete run counts."""
    runs = [StudyRun.of(result, result.typed.seed) for result in sorted(group, key=lambda result: result.typed.run)]
    latest: dict[int | None, StudyRun] = {run.seed: run for run in runs if run.ok and run.seed is not None}
    marked = [run if latest.get(run.seed, run) is run else replace(run, state="repeated") for run in runs]
    return sorted(marked, key=lambda run: run.seed or 0)
