"""Find the weights files that models start from."""

import functools
from collections.abc import Sequence
from pathlib import Path

from orchestrator.compiler.data.columns import Columns
from orchestrator.compiler.data.history import History
from orchestrator.compiler.data.personal_weights import check_personal_weights
from orchestrator.compiler.hub import fetch_weights
from orchestrator.domain.hub_address import HubAddress
from orchestrator.protocol.filenames import weights_file
from orchestrator.protocol.personal_files import split
from orchestrator.protocol.tensor_files import WeightsNotes, weights_in, weights_notes
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import Document, KeyPath


def find_initial_weights(cluster: Cluster, are_needed: bool) -> tuple[dict[str, Path], History]:
    """The file of each lone worker or group, and the classes and columns that the files say they were trained on.

    Mistakes are added to the cluster's.
    """
    document = cluster.document
    history = History()
    found: dict[str, Path] = {}
    columns: dict[Path, Columns | None] = {}  # Many workers may start from one large file, which is read once.
    personal: dict[Path, Sequence[str]] = {}
    fetch = functools.cache(fetch_weights)
    for worker in cluster.workers().values():
        name = worker.weights_name
        written = cluster.written_models[worker.model.name].weights
        if not written or name in found:
            continue
        named = document.resolve(written)
        if not are_needed and not named.exists():
            continue
        if address := HubAddress.parse(written):
            named = fetch(address, document.path)
        place = ("models", worker.model.name, "weights")
        path = _file_in_run(document, place, named, name) if named.is_dir() else named
        if not path:
            continue
        found[name] = path
        try:
            if path not in columns:
                notes = weights_notes(split(weights_in(path.read_bytes()))[0])
                columns[path], personal[path] = _columns(notes, origin=written), notes.get("personal", ())
                history.classes = history.classes or tuple(notes.get("classes", ()))
            if personal[path]:
                check_personal_weights(document, worker, path, personal[path])
        except OSError as error:
            fix = "name a .safetensors file, or a run's folder"
            document.report(place, f"cannot read {path}: {error.strerror}", fix)
        except ValueError:
            fix = "save it with safetensors.torch.save_file"
            document.report(place, f"{path} is not a whole safetensors file", fix)
        if trained_on := columns.get(path):
            history.columns_by_weights[name] = [trained_on]
    return found, history


def _file_in_run(document: Document, place: KeyPath, run: Path, name: str) -> Path | None:
    """The run's weights of that name, or its only ones."""
    files = sorted(run.glob(weights_file("*")))
    own = run / weights_file(name)
    if own in files:
        return own
    if len(files) == 1:
        return files[0]
    fix = f"name one of the files in {own.parent}" if files else "name another run"
    document.report(place, f"the run has no weights of {name}", fix)
    return None


def _columns(notes: WeightsNotes, origin: str) -> Columns | None:
    """Those that it was trained on, as far as a file's notes have them."""
    features = tuple(notes.get("features", ()))
    labels = tuple(notes.get("labels", ()))
    return Columns(origin, features, labels) if features or labels else None
