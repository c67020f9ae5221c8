"""Find the user's own files that a spec needs on the devices."""

import ast
from collections.abc import Iterable
from pathlib import Path

from orchestrator.domain.model import Model
from orchestrator.errors import SpecProblem
from orchestrator.spec.cluster import OwnCode
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.playbook import SCRIPT, Playbook
from orchestrator.spec.resolve.requirements import read_requirements
from orchestrator.spec.schema.cluster import Spec


def find_code(document: Document, spec: Spec, models: dict[str, Model], playbook: Playbook | None) -> OwnCode:
    requirements = read_requirements(document, ("requirements",), spec.requirements)
    finder = Finder(document, bool(requirements))
    for place, name in document.items(("files",), spec.files):
        finder.add_path(place, name)
    for model in models.values():
        if model.foreign and model.foreign.factory:
            finder.add_reference(("models", model.name, "factory"), model.foreign.factory)
        if model.task:
            finder.add_reference(("models", model.name, "task"), model.task.reference)
    launches = playbook is not None and SCRIPT in (playbook.recipe("device").command or ())
    if playbook and launches != bool(spec.script) and not document.damaged("script"):
        cause = "the playbook launches a script, and none is named" if launches else "the playbook launches no script"
        document.report(("script",), cause, "add `script: train.py`" if launches else "add `playbook: torchrun`")
    if spec.script and (spec.script[0].startswith(("/", "-")) or ".." in Path(spec.script[0]).parts):
        document.report(("script",), f"'{spec.script[0]}' is not a file in the spec's folder", "move it there")
    elif spec.script:
        finder.add_path(("script",), spec.script[0])
    return OwnCode(tuple(finder.entries), tuple(requirements), tuple(spec.script or ()), spec.env)


class Finder:
    """`entries` are files and folders, relative to the spec."""

    def __init__(self, document: Document, has_requirements: bool) -> None:
        self.entries: dict[str, None] = {}
        self._document, self._root, self._has_requirements = document, document.path.parent, has_requirements

    def add_path(self, place: KeyPath, name: str) -> None:
        if not (self._root / name).exists():
            self._document.report(place, f"there is no file '{name}'", "paths are relative to the spec")
        elif name not in self.entries:
            self.entries[name] = None
            path = self._root / name
            for source in sorted(path.rglob("*.py")) if path.is_dir() else [path] * (path.suffix == ".py"):
                self._follow_imports(place, source, beside=path.parent)

    def add_reference(self, place: KeyPath, reference: str) -> None:
        """`module:name`. A module that is not beside the spec must come from a requirement."""
        top = reference.partition(":")[0].partition(".")[0]
        if not self._add_module(place, top, self._root) and top != "torch" and not self._has_requirements:
            fix = "put it there, or list the package that has it under `requirements`"
            self._document.report(place, f"there is no {top}.py or {top}/ beside the spec", fix)

    def _add_module(self, place: KeyPath, name: str, folder: Path) -> bool:
        found = next((path for path in (folder / f"{name}.py", folder / name) if _holds_python(path)), None)
        if found:
            self.add_path(place, found.relative_to(self._root).as_posix())
        return found is not None

    def _follow_imports(self, place: KeyPath, source: Path, beside: Path) -> None:
        try:
            tree = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError) as error:
            line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", str(error))
            self._document.problems.append(SpecProblem(str(source), line, "", f"invalid Python: {cause}", "correct it"))
            return
        for name in _imported(ast.walk(tree)):
            self._add_module(place, name.partition(".")[0], beside)


def _holds_python(path: Path) -> bool:
    return any(path.glob("*.py")) if path.is_dir() else path.suffix == ".py" and path.is_file()


def _imported(nodes: Iterable[ast.AST]) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
