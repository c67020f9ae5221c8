"""A playbook: the files, requirements and command of each kind of entity."""

from dataclasses import dataclass

from orchestrator import locations
from orchestrator.domain.topology import Entity
from orchestrator.errors import SpecError
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.requirements import read_requirements
from orchestrator.spec.schema.fields import pinned
from orchestrator.spec.schema.playbook import (
    CUDA_CLIENT,
    READING_SOURCE,
    Payload,
    PlaybookSpec,
    Recipe,
    version_numbers,
)
from orchestrator.spec.validation import validate


@dataclass(frozen=True)
class Playbook:
    document: Document
    spec: PlaybookSpec

    @property
    def is_per_device(self) -> bool:
        return bool(self.spec.per_device or self.spec.job)

    def recipe(self, kind: str) -> Recipe:
        """The kind's own keys, laid over those of `default`."""
        if device_recipe := self.spec.per_device or self.spec.job:
            return device_recipe
        default = self.spec.entities.get("default", Recipe())
        own = self.spec.entities.get(kind, Recipe())
        return default.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    def recipe_name(self, entity: Entity, has_gpu: bool) -> str:
        if entity.cuda and has_gpu and CUDA_CLIENT in self.spec.entities:
            return CUDA_CLIENT
        if entity.file and READING_SOURCE in self.spec.entities:
            return READING_SOURCE
        return entity.kind

    def least_python(self, entities: list[Entity]) -> str:
        """The oldest version that will do on a device with these entities. It is asked before the device is seen."""
        names = ["device"] if self.is_per_device else [self.recipe_name(each, has_gpu=True) for each in entities]
        payloads = [self.spec, *map(self.recipe, set(names))] if names else []
        return max((each.needs.python for each in payloads if each.needs.python), key=version_numbers, default="3")

    def place(self, kind: str, key: str) -> KeyPath:
        """Where the file sets `key` for this kind."""
        if self.is_per_device:
            section = "job" if self.spec.job else "per_device"
            return section, key
        own = self.spec.entities.get(kind)
        if own and key in own.model_fields_set:
            return "entities", kind, key
        return "entities", "default", key


def load_playbook(spec: Document, name: str, kinds: set[str]) -> Playbook | None:
    """Mistakes are added to those of `spec`."""
    built_in = {path.name: path for path in sorted(locations.bundled("playbooks").iterdir()) if path.is_dir()}
    path = built_in.get(name.casefold()) or spec.resolve(name)
    if path.is_dir():
        path = path / "playbook.yaml"
    if not path.is_file():
        fix = f"use {', '.join(built_in)}, or the path of your own, relative to the spec"
        spec.report(("playbook",), f"there is no playbook '{name}'", fix)
        return None
    try:
        document = Document(path)
        playbook = Playbook(document, validate(document, PlaybookSpec))
    except SpecError as error:
        spec.problems += error.problems
        return None
    if not document.problems:
        _read_requirement_files(playbook)
        _check_commands(playbook, kinds)
        _check_files(playbook, kinds)
    spec.problems += document.problems
    return playbook


def _read_requirement_files(playbook: Playbook) -> None:
    """Replace each `-r FILE` with the requirements in that file."""
    spec = playbook.spec
    payloads: dict[KeyPath, Payload | None] = {(): spec, ("per_device",): spec.per_device, ("job",): spec.job}
    for kind, recipe in spec.entities.items():
        payloads["entities", kind] = recipe
    for place, payload in payloads.items():
        if payload and payload.requirements:
            payload.requirements = read_requirements(
                playbook.document, (*place, "requirements"), payload.requirements, pinned
            )


def _check_commands(playbook: Playbook, kinds: set[str]) -> None:
    document = playbook.document
    spec = playbook.spec
    sections = [key for key in ("per_device", "job", "entities") if getattr(spec, key)]
    if len(sections) > 1:
        document.report((sections[0],), f"`{sections[0]}` replaces `{sections[1]}`", "keep one of the two")
    if spec.per_device and spec.per_device.ready == "port" and not spec.per_device.port:
        document.report(("per_device",), "there is no port to wait for", "add `port`, or `ready: running`")
    if lacking := sorted(kind for kind in kinds if not playbook.recipe(kind).command):
        cause = f"there is no command for: {', '.join(lacking)}"
        document.report(playbook.place("default", "command"), cause, "add one here, or for each kind")


def _check_files(playbook: Playbook, kinds: set[str]) -> None:
    document = playbook.document
    file_lists = {playbook.place(kind, "files"): playbook.recipe(kind).files for kind in kinds}
    file_lists[("files",)] = playbook.spec.files
    for path, files in file_lists.items():
        for place, name in document.items(path, files):
            if not (document.path.parent / name).exists():
                document.report(place, f"there is no file '{name}'", "paths are relative to the playbook")
