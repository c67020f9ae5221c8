"""Find the user's own files that a spec needs on the devices."""

import ast
from collections.abc import Iterable
from pathlib import Path

from orchestrator.domain.hub_address import HubAddress
from orchestrator.domain.model import Model
from orchestrator.errors import SpecProblem
from orchestrator.spec.cluster import OwnCode
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.resolve.requirements import read_requirements
from orchestrator.spec.schema.cluster import Spec
from orchestrator.spec.schema.fields import requirement
from orchestrator.spec.schema.group_keys import FederatedKeys
from orchestrator.spec.schema.playbook import SCRIPT
from orchestrator.spec.secrets import read_secrets, written_values


def find_code(document: Document, spec: Spec, models: dict[str, Model], playbook: Playbook | None) -> OwnCode:
    requirements = read_requirements(document, ("requirements",), spec.requirements, requirement)
    finder = _CodeFinder(document, has_requirements=bool(requirements))
    for place, name in document.items(("files",), spec.files):
        finder.add_entry(place, name)
    of_models = []
    for model_name, written in spec.models.items():
        for place, name in document.items(("models", model_name, "files"), written.files or []):
            finder.add_entry(place, name)
            of_models.append(name)
    for model in models.values():
        if model.foreign and model.foreign.factory:
            finder.add_reference(("models", model.name, "factory"), model.foreign.factory)
        if model.task:
            finder.add_reference(("models", model.name, "task"), model.task.reference)
        if model.loss.is_own:
            finder.add_reference(("models", model.name, "loss"), model.loss.type)
    for place, phase in document.items(("experiment", "phases"), spec.experiment.phases if spec.experiment else []):
        if phase.loss and ":" in phase.loss.type:
            finder.add_reference((*place, "loss"), phase.loss.type)
    for name, group in spec.groups.items():
        if isinstance(group, FederatedKeys) and group.aggregate and ":" in group.aggregate.type:
            finder.add_reference(("groups", name, "aggregate"), group.aggregate.type)
    if playbook and not document.damaged("script"):
        _check_launch(document, playbook, has_script=bool(spec.script))
    if spec.script:
        script = spec.script[0]
        if script.startswith(("/", "-")) or ".." in Path(script).parts:
            document.report(("script",), f"'{script}' is not a file in the spec's folder", "move it there")
        else:
            finder.add_path(("script",), script)
    env, secrets = written_values(spec.env), read_secrets(spec.env)
    return OwnCode(
        tuple(finder.entries),
        tuple(requirements),
        tuple(spec.script or ()),
        env,
        secrets,
        tuple(finder.on_hub),
        tuple(name for name in of_models if name in finder.entries),
    )


def _check_launch(document: Document, playbook: Playbook, has_script: bool) -> None:
    launches = SCRIPT in (playbook.recipe("device").command or ())
    if launches and not has_script:
        document.report(("script",), "the playbook launches a script, and none is named", "add `script: train.py`")
    elif has_script and not launches:
        document.report(("script",), "the playbook launches no script", "add `playbook: torchrun`")


class _CodeFinder:
    """Collects files and folders, with the modules that they import from beside them."""

    def __init__(self, document: Document, has_requirements: bool) -> None:
        self.entries: dict[str, None] = {}  # an ordered set of paths, relative to the spec
        self.on_hub: dict[HubAddress, None] = {}
        self._document = document
        self._root = document.path.parent
        self._has_requirements = has_requirements

    def add_entry(self, place: KeyPath, name: str) -> None:
        address = HubAddress.parse(name)
        if not address:
            self.add_path(place, name)
        elif any(each.repository == address.repository and each.revision != address.revision for each in self.on_hub):
            self._document.report(place, f"two revisions of {address.repository} would share a folder", "keep one")
        else:
            self.on_hub[address] = None

    def add_path(self, place: KeyPath, name: str) -> None:
        path = self._root / name
        if not path.exists():
            self._document.report(place, f"there is no file '{name}'", "paths are relative to the spec")
        elif name not in self.entries:
            self.entries[name] = None
            for source in _python_files(path):
                self._follow_imports(place, source, beside=path.parent)

    def add_reference(self, place: KeyPath, reference: str) -> None:
        """`module:name`. A module that is not beside the spec must come from a requirement."""
        module = reference.partition(":")[0]
        top = module.partition(".")[0]
        is_found = self._add_module(place, top, self._root)
        if not is_found and top != "torch" and not self._has_requirements:
            fix = "put it there, or list the package that has it under `requirements`"
            self._document.report(place, f"there is no {top}.py or {top}/ beside the spec", fix)

    def _add_module(self, place: KeyPath, name: str, folder: Path) -> bool:
        """Returns whether the folder has it."""
        for path in (folder / f"{name}.py", folder / name):
            if _holds_python(path):
                self.add_path(place, path.relative_to(self._root).as_posix())
                return True
        return False

    def _follow_imports(self, place: KeyPath, source: Path, beside: Path) -> None:
        try:
            tree = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
            cause = getattr(error, "msg", str(error))
            self._document.problems.append(SpecProblem(str(source), line, "", f"invalid Python: {cause}", "correct it"))
            return
        for name in _imported(ast.walk(tree)):
            self._add_module(place, name.partition(".")[0], beside)


def _python_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.rglob("*.py"))
    return [path] if path.suffix == ".py" else []


def _holds_python(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("*.py"))
    return path.suffix == ".py" and path.is_file()


def _imported(nodes: Iterable[ast.AST]) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
