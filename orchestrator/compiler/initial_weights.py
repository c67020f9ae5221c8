"""Find the weights files that models start from."""

from pathlib import Path

from orchestrator.compiler.columns import Columns
from orchestrator.compiler.history import History
from orchestrator.protocol.filenames import weights_file
from orchestrator.protocol.tensor_files import unpack
from orchestrator.spec.cluster import Cluster


def find_initial_weights(cluster: Cluster, are_needed: bool) -> tuple[dict[str, Path], History]:
    """By the name of a lone worker or a group; and the classes and columns that they were trained on, if they say.

    Mistakes are added to the cluster's.
    """
    document, history = cluster.document, History()
    found, columns = dict[str, Path](), dict[Path, Columns | None]()
    for worker in cluster.workers().values():
        written, place = cluster.written_models[worker.model.name].weights, ("models", worker.model.name, "weights")
        if not written or worker.weights_name in found:
            continue
        path = document.resolve(written)
        if not are_needed and not path.exists():
            continue
        if path.is_dir():
            files = sorted(path.glob(weights_file("*")))
            if (own := path / weights_file(worker.weights_name)) not in files and len(files) != 1:
                cause = f"the run has no weights of {worker.weights_name}"
                document.report(place, cause, f"name one of the files in {own.parent}" if files else "name another run")
                continue
            path = own if own in files else files[0]
        found[worker.weights_name] = path
        try:
            if path not in columns:
                notes = unpack(path.read_bytes())[1]
                history.classes = history.classes or tuple(notes.get("classes", ()))
                features, labels = tuple(notes.get("features", ())), tuple(notes.get("labels", ()))
                columns[path] = Columns(written, features, labels) if features or labels else None
            if trained_on := columns[path]:
                history.by_owner[worker.weights_name] = [trained_on]
        except OSError as error:
            document.report(
                place, f"cannot read {path}: {error.strerror}", "name a .safetensors file, or a run's folder"
            )
        except ValueError:
            document.report(
                place, f"{path} is not a whole safetensors file", "save it with safetensors.torch.save_file"
            )
    return found, history
