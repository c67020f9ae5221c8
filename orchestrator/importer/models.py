"""Import the models. Those that differ only in their role in a group become one."""

from collections.abc import Callable

from orchestrator.importer.draft import Draft
from orchestrator.importer.names import claim_name
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.stock_model import StockModel
from orchestrator.spec.worker_file import ModelKeys, model_origins, read_stock_model


class ModelImporter:
    def __init__(self, draft: Draft, file: Document, relocate: Callable[[str], str]) -> None:
        """`relocate` turns a path in `file` into one for the spec."""
        self.models: dict[str, ModelKeys] = {}
        self._draft = draft
        self._file = file
        self._relocate = relocate
        self._names_by_origin: dict[KeyPath, str] = {}
        self._names_by_content: dict[str, str] = {}
        self._taken: set[str] = set()

    def add(self, origin: KeyPath, stock: StockModel) -> str:
        """Returns the model's name in the spec."""
        if origin not in self._names_by_origin:
            model = read_stock_model(self._file, origin, stock)
            content = repr(model)
            if content not in self._names_by_content:
                self._names_by_content[content] = self._add_new(origin, model)
            self._names_by_origin[origin] = self._names_by_content[content]
        return self._names_by_origin[origin]

    def _add_new(self, origin: KeyPath, model: ModelKeys) -> str:
        name = claim_name(_telling_name(model), self._taken)
        if model.get("torchscript"):
            model["torchscript"] = self._relocate(model["torchscript"])
        self.models[name] = model
        self._draft.add("models", name, model, self._file, origin)
        self._draft.origins |= model_origins(("models", name), self._file, origin)
        return name


def _telling_name(model: ModelKeys) -> str:
    """Stock knows a model only by a hash."""
    if model.get("type") != "nn":
        return model.get("type") or "model"
    if "torchscript" in model:
        return "script"
    return "cnn" if "conv" in model.get("layer_types", "") else "net"
