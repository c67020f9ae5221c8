"""Resolve a model of the spec, with the worker file that it may name."""

from orchestrator.domain.model import Model
from orchestrator.errors import SpecError
from orchestrator.nerlnet.worker_model import write_model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.model_builder import DEPENDENT_KEYS, MODULE_KEYS, build_model
from orchestrator.spec.schema.model import ModelSpec
from orchestrator.spec.schema.stock_model import StockModel
from orchestrator.spec.validation import validate
from orchestrator.spec.worker_file import model_origins, read_stock_model

_SHAPING_KEYS = ("type", "file", "layer_types", "functions", "vocabulary", "task", *MODULE_KEYS)


def resolve_model(document: Document, name: str, spec: ModelSpec) -> tuple[Model, ModelSpec] | None:
    """The model, and its spec with any worker file read into it. None if a mistake leaves its shape unknown."""
    path = ("models", name)
    if any(document.damaged(*path, key) for key in _SHAPING_KEYS):
        return None
    gives_vocabulary = spec.vocabulary is not None
    if spec.file:
        from_file = _read_worker_file(document, path, spec.file)
        if from_file is None:
            return None
        spec = _laid_over(from_file, spec)
    model = build_model(document, path, name, spec)
    if not model:
        return None
    if gives_vocabulary and model.layers and not model.vocabulary:
        fix = "remove it, or use text_classification or an embedding layer"
        document.report((*path, "vocabulary"), "the model has no embedding, so it reads no token ids", fix)
    return model, spec


def _laid_over(from_file: ModelSpec, spec: ModelSpec) -> ModelSpec:
    """The spec's keys replace the file's. If it gives a module, nothing is kept of the file's module."""
    given = {key: value for key, value in spec if value is not None}
    if given.keys() & MODULE_KEYS:
        from_file = from_file.model_copy(update=dict.fromkeys((*MODULE_KEYS, *DEPENDENT_KEYS)))
    return from_file.model_copy(update=given | {"file": None})


def _read_worker_file(document: Document, path: KeyPath, name: str) -> ModelSpec | None:
    if not document.resolve(name).is_file():
        document.report((*path, "file"), f"there is no file '{name}'", "paths are relative to the spec")
        return None
    try:
        file = Document(document.resolve(name))
        spec = _read_exact_keys(file) or _read_standard_keys(file)
    except SpecError as error:
        document.problems += error.problems
        return None
    document.problems += file.problems
    document.notes += file.notes
    return None if file.problems else spec


def _read_standard_keys(file: Document) -> ModelSpec | None:
    mapping = read_stock_model(file, (), validate(file, StockModel))
    if file.problems:
        return None
    translation = file.translated(dict(mapping), model_origins((), file, ()))
    spec = validate(translation, ModelSpec)
    if not translation.problems:
        build_model(translation, (), "", spec)  # This places the model's mistakes in the file, and not in the spec.
    file.problems += translation.problems
    return spec


def _read_exact_keys(file: Document) -> ModelSpec | None:
    """What `compile` wrote under x_deploy, unless the standard keys have been edited since."""
    mapping = file.root.get("x_deploy")
    if not isinstance(mapping, dict):
        return None
    trial = file.translated(mapping, {})
    spec = validate(trial, ModelSpec)
    model = build_model(trial, (), "", spec)
    standard = {key: value for key, value in file.root.items() if key != "x_deploy"}
    if model and model.layers and not trial.problems and write_model(model) == standard:
        return spec
    if not model or model.layers:
        file.note(("x_deploy",), "this no longer matches the other keys, so only those are read")
    return None
