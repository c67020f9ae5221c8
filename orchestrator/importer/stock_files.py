"""Read the files that the user names, and tell which of the three documents each one is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator.errors import SpecError, UsageError
from orchestrator.importer.stock_schema import StockConn, StockDc, StockExp
from orchestrator.spec.document import Document
from orchestrator.spec.schema.stock_model import StockSection
from orchestrator.spec.validation import validate

S = TypeVar("S", bound=StockSection)

_TELLING_KEYS = {"dc": ("nerlnetSettings", "devices"), "conn": ("connectionsMap",), "exp": ("Phases", "csvFilePath")}


@dataclass(frozen=True)
class StockFile(Generic[S]):
    document: Document
    content: S


def read_stock_files(
    paths: Sequence[Path],
) -> tuple[StockFile[StockDc], StockFile[StockConn], StockFile[StockExp] | None]:
    """Files are told apart by their content, so their order does not matter."""
    documents: dict[str, Document] = {}
    for path in paths:
        document = _load(path)
        kind = _kind_of(document)
        if kind in documents:
            both = f"{documents[kind].label} and {document.label}"
            raise UsageError(f"{both} are both {kind} files. Name one of each kind.")
        documents[kind] = document
    for kind in ("dc", "conn"):
        if kind not in documents:
            raise UsageError(f"none of these is a {kind} file. Name the dc, conn and exp files.")
    dc = _validated(documents["dc"], StockDc)
    conn = _validated(documents["conn"], StockConn)
    exp = _validated(documents["exp"], StockExp) if "exp" in documents else None
    if problems := [problem for document in documents.values() for problem in document.problems]:
        raise SpecError(problems)
    assert dc and conn
    return dc, conn, exp


def _load(path: Path) -> Document:
    if not path.is_file():
        raise UsageError(f"there is no file {path}. Name the dc, conn and exp files.")
    document = Document(path)
    # Nerlnet's planner writes comments as keys that start with _doc. One that is given twice does no harm.
    document.problems = [each for each in document.problems if not each.key.rpartition(".")[2].startswith("_doc")]
    return document


def _kind_of(document: Document) -> str:
    for kind, keys in _TELLING_KEYS.items():
        if any(key in document.root for key in keys):
            return kind
    raise UsageError(
        f"{document.path} is no dc, conn or exp file. A worker file goes under a model's `file` in a spec."
    )


def _validated(document: Document, schema: type[S]) -> StockFile[S] | None:
    try:
        return StockFile(document, validate(document, schema))
    except SpecError:
        return None  # Its mistakes stay in the document, and are reported with those of the other files.
