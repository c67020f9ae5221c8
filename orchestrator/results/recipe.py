"""All that a run and its resumption must have in common, as named parts. The devices that take part may differ."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from orchestrator.compiler.build import Checked
from orchestrator.compiler.data.personal_weights import personal_beside
from orchestrator.compiler.experiment.phases import VALIDATION
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Experiment, split_text
from orchestrator.domain.topology import Entity
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.documents import DcDocument, ModelExtras, as_document
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.filenames import CODE_FOLDER, document_file
from orchestrator.results.record import RunResult
from orchestrator.storage import file_hash, short_hash

Parts = dict[str, str]  # a hash for each, by the words that a message has for it


@dataclass(frozen=True)
class Recipe:
    settings: Parts  # those that any run of the spec has
    entities: Parts  # those that come and go with devices

    @classmethod
    def of(cls, checked: Checked) -> "Recipe":
        assert checked.experiment
        files = {name: file.sha256 for name, file in (checked.code | checked.torchscripts).items()}
        recipe = _from_documents(checked, checked.experiment, checked.cluster.entities, files)
        recipe.settings["the requirements"] = short_hash(sorted(checked.cluster.code.requirements))
        for name, path in checked.initial_weights.items():
            recipe.entities[f"the first weights of {name}"] = file_hash(path)[:16]
            if personal := personal_beside(path):
                recipe.entities[f"the first weights of {name}'s participants"] = file_hash(personal)[:16]
        for (phase, source), dataset in checked.feeds.items():
            which = "the validation data" if source == VALIDATION else f"the data of {source}"
            recipe.entities[f"{which} in phase {phase}"] = dataset.name
        return recipe

    @property
    def digest(self) -> str:
        return short_hash([self.settings, self.entities])


def changes_since(earlier: RunResult, checked: Checked) -> list[str]:
    """The parts that differ."""
    changed: list[str] = []
    if "ingredients" in earlier.record:
        old, new = Recipe(**earlier.record["ingredients"]), Recipe.of(checked)
    else:
        old, new, changed = _as_release_1_tells(earlier, checked)
    changed += [part for part in old.settings | new.settings if old.settings.get(part) != new.settings.get(part)]
    is_partial = checked.cluster.left_out or any(phase.is_narrowed for phase in checked.cluster.phases)
    was_partial = earlier.record.get("without") or earlier.record.get("left_out")
    for part in old.entities | new.entities:
        has_left = part not in new.entities and is_partial
        has_returned = part not in old.entities and was_partial
        if old.entities.get(part) != new.entities.get(part) and not (has_left or has_returned):
            changed.append(part)
    return changed


def _from_documents(
    checked: Checked, experiment: Experiment, entities: Mapping[str, Entity], files: dict[str, str]
) -> Recipe:
    """Rows and epochs count only where the spec gives them, since the others follow from who takes part."""
    drafts = {phase.spec.name: phase for phase in checked.cluster.phases}
    written = {(name, stream.source): stream for name, phase in drafts.items() for stream in phase.streams}
    settings: dict[str, object] = {
        "the seed": experiment.seed,
        "the batch size": experiment.batch_size,
        "the phases": [phase.name for phase in experiment.phases],
    }
    if experiment.rows_seed != experiment.seed:
        settings["the partition's seed"] = experiment.rows_seed
    own: dict[str, object] = {}
    # Which members run a group's `participants` decides nothing.
    workers = (worker for entity in entities.values() for worker in entity.workers if not worker.is_server)
    stands_for = {each.name: each.group.name for each in workers if each.group and each.group.participants}
    for phase in experiment.phases:
        data = phase.data
        names_validation = phase.name in drafts and drafts[phase.name].spec.validation_rows
        split = data.holdout, data.shuffle, data.split and data.split.alpha, names_validation and phase.streams[0].held
        settings[f"phase {phase.name}"] = phase.type, phase.controls, phase.loss, phase.optimizer, split, data.pad
        if data.split and (data.split.shards or data.split.by or data.split.holdout):
            # Split again among other members, the rows that each holds out would have been trained on.
            own_holdout = data.split.holdout and (data.split.holdout, data.split.parts)
            settings[f"the split in phase {phase.name}"] = split_text(data.split), own_holdout
        settings[f"the number of rounds in phase {phase.name}"] = phase.rounds
        settings[f"the list of classes in phase {phase.name}"] = data.classes
        for stream in phase.streams:
            draft = written.get((phase.name, stream.source))
            rows = (stream.start, stream.stop) if draft and draft.rows else None
            epochs = stream.epochs if draft and draft.epochs else None
            for name in stream.workers:
                part = f"the stream from {stream.source} to {stands_for.get(name, name)} in phase {phase.name}"
                own[part] = entities[stream.source].policy, rows, epochs
    streamed = {name for phase in experiment.phases for stream in phase.streams for name in stream.workers}
    for entity in entities.values():
        for worker in entity.workers:
            own[f"the model {worker.model.name}"] = worker.model
            if worker.name in stands_for:
                own[f"the members' model in {worker.weights_name}"] = worker.model.name
            elif not stands_for or worker.group or worker.name in streamed:  # An idle one may have been a member.
                own[f"the worker {worker.name}"] = worker.model.name, worker.weights_name, worker.rank
            if worker.group:
                # A run that a lost member has ended can go on with `min_members` added.
                own[f"the group {worker.group.name}"] = replace(worker.group, min_members=None)
    own |= _what_absence_must_not_change(experiment, entities)
    settings |= {f"the file {name.removeprefix(f'{CODE_FOLDER}/')}": digest for name, digest in files.items()}
    return Recipe(_hashed(settings), _hashed(own))


def _what_absence_must_not_change(experiment: Experiment, entities: Mapping[str, Entity]) -> dict[str, object]:
    """Without a device, the other members get its rows and new numbers. Most groups can go on like that."""
    members = (worker for entity in entities.values() for worker in entity.workers if not worker.is_server)
    group_of = {member.name: member.group for member in members if member.group}
    parts: dict[str, object] = {}
    for group in set(group_of.values()):
        if group.aggregate and group.aggregate.is_own and not group.participants:  # Its state may go by those numbers.
            names = sorted(name for name in group_of if group_of[name] == group)
            parts[f"the list of members that the aggregate of {group.name} knows"] = names
    for phase in experiment.phases:
        for stream in phase.streams:
            # Epsilon adds up only for rows that stay with one participant.
            if phase.trains and any(group_of[name].privacy for name in stream.workers if name in group_of):
                shares = stream.start, stream.stop, stream.shares or len(stream.workers)
                parts[f"the split of the private rows of {stream.source} in phase {phase.name}"] = shares
    return parts


def _hashed(values: dict[str, object]) -> Parts:
    return {part: short_hash(to_json(value)) for part, value in values.items()}


class _Release1Phase(TypedDict):
    """Only the keys that are read here."""

    name: str
    data: dict[str, object]
    streams: list[dict[str, str]]


class _Release1Experiment(TypedDict):
    seed: int
    batch_size: int
    phases: list[_Release1Phase]


def _as_release_1_tells(earlier: RunResult, checked: Checked) -> tuple[Recipe, Recipe, list[str]]:
    """Its record has one hash for everything, and its folder has the documents and the Python files that it ran."""
    assert checked.experiment
    folder = earlier.folder
    cluster = earlier.record["cluster"]
    dc, conn, exp = (json.loads((folder / document_file(x, cluster)).read_bytes()) for x in ("dc", "conn", "exp"))
    copies: list[Path] = [*folder.glob(f"{CODE_FOLDER}/**/*.py"), *folder.glob("models/*.pt")]
    old_files = {path.relative_to(folder).as_posix(): file_hash(path) for path in copies}
    new_files = {name: file.sha256 for name, file in checked.companions().items()}
    old = _from_documents(checked, read_exp(exp), read_topology(dc, conn).entities, old_files)
    new = _from_documents(checked, checked.experiment, checked.cluster.entities, new_files)
    has_same_data = _hash_of_release_1(dc, exp["x_deploy"], checked) == earlier.record["recipe"]
    return old, new, [] if has_same_data else ["the data"]


def _hash_of_release_1(dc: DcDocument, experiment: _Release1Experiment, checked: Checked) -> str:
    """What that run's hash would be with today's data. The documents are in that release's own format."""
    entities = checked.cluster.entities
    for phase in experiment["phases"]:
        feeds = {source: each for (name, source), each in checked.feeds.items() if name == phase["name"]}
        shared = next(
            (each for source, each in feeds.items() if source in entities and not entities[source].file), None
        )
        datasets = [feeds.get(stream["source"], shared) for stream in phase["streams"]]
        phase["data"]["path"] = [dataset and dataset.name for dataset in datasets]
    workers = {}
    for worker in dc["workers"]:
        extras = as_document(ModelExtras, dc["model_sha"][worker["model_sha"]]["x_deploy"])
        exact = {key: value for key, value in extras.items() if value}
        workers[worker["name"]] = {"name": worker["name"], **exact, **worker.get("x_deploy", {})}
    policies = {source["name"]: source["x_deploy"]["policy"] for source in dc["sources"]}
    return short_hash([experiment["seed"], experiment["batch_size"], experiment["phases"], policies, workers])
