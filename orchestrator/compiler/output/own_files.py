"""The user's own files, under the names that they have in a release."""

import zipfile
from pathlib import Path

from orchestrator.compiler.hub import fetch_files
from orchestrator.compiler.output.files import File, gather
from orchestrator.protocol.filenames import CODE_FOLDER, model_file
from orchestrator.spec.cluster import Cluster


def find_code_files(cluster: Cluster) -> dict[str, File]:
    found = (gather(cluster.document.path.parent, entry) for entry in cluster.code.entries)
    return {f"{CODE_FOLDER}/{name}": file for files in found for name, file in files.items()}


def find_hub_files(cluster: Cluster) -> dict[str, File]:
    files = {}
    for address in cluster.code.on_hub:
        for name, path in fetch_files(address, cluster.document.path).items():
            files[f"{CODE_FOLDER}/hub/{address.repository}/{name}"] = File.of(path)
    return files


def find_torchscripts(cluster: Cluster, are_needed: bool) -> dict[str, File]:
    """Mistakes are added to the cluster's."""
    document = cluster.document
    found = {}
    for name, model in cluster.models.items():
        if not model.foreign or not model.foreign.torchscript:
            continue
        place = ("models", name, "torchscript")
        path = document.resolve(model.foreign.torchscript)
        if not path.is_file() and are_needed:
            document.report(place, f"there is no file {path}", "correct the path, which is relative to the spec")
        elif not path.is_file():
            document.note(place, f"there is no file {path}, which `up` will need")
        elif not _is_torchscript(path):
            document.report(place, f"{path} is not a TorchScript file", "save it with torch.jit.save, or use `factory`")
        else:
            file = File.of(path)
            found[model_file(name, ".pt")] = file
            if model.foreign.checksum not in (None, file.sha256):
                cause = f"{path} has the SHA-256 {file.sha256}, not {model.foreign.checksum}"
                document.report(("models", name, "checksum"), cause, "restore the file, or update the checksum")
    return found


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False
