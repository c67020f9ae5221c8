"""Write the compiled files into a folder. A list of checksums there tells them from the user's own."""

import json
import os
from pathlib import Path

from orchestrator.compiler.output.files import File
from orchestrator.compiler.output.unlisted import recognise_unlisted
from orchestrator.domain.topology import Topology
from orchestrator.errors import UsageError
from orchestrator.spec.cluster import Cluster
from orchestrator.storage import file_hash, json_bytes, write_whole
from orchestrator.stored_formats import require_known_format
from orchestrator.wording import some

FORMAT = 1
CHECKSUMS_FILE = ".compile-checksums.json"


def write_outputs(folder: Path, files: dict[str, File], cluster: Cluster, topology: Topology) -> None:
    """Nothing is written unless all can be."""
    found = {name: file_hash(folder / name) for name in files if (folder / name).is_file()}
    ours = _read_checksums(folder) or recognise_unlisted(folder, cluster, topology, files)
    changed = [name for name, file in files.items() if found.get(name) != file.sha256]
    in_the_way = [folder / name for name in changed if name in found and found[name] != ours.get(name)]
    in_the_way += filter(None, (_obstacle(folder / name) for name in changed))
    if in_the_way:
        raise _refusal(in_the_way)
    try:
        for name in changed:
            write_whole(folder / name, files[name].chunks())
            ours[name] = files[name].sha256
    finally:
        for name in files.keys() - changed:
            source = files[name].source
            if isinstance(source, bytes):
                ours[name] = files[name].sha256
            elif source.samefile(folder / name):  # the spec names this very file, so it is the user's
                ours.pop(name, None)
        checksums = {"format": FORMAT, "files": dict(sorted(ours.items()))}
        write_whole(folder / CHECKSUMS_FILE, [json_bytes(checksums)])


def _obstacle(path: Path) -> Path | None:
    """Something other than a file at `path`, or other than a folder above it."""
    if os.path.lexists(path):
        return None if path.is_file() else path
    above = next(parent for parent in path.parents if os.path.lexists(parent))
    return None if above.is_dir() else above


def _read_checksums(folder: Path) -> dict[str, str]:
    path = folder / CHECKSUMS_FILE
    if not os.path.lexists(path):
        return {}
    try:
        content = json.loads(path.read_bytes())
        require_known_format(path, content["format"], FORMAT)
        return dict(content["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise _refusal([path]) from None


def _refusal(paths: list[Path]) -> UsageError:
    names = some(dict.fromkeys(map(str, paths)), shown=20)
    return UsageError(
        f"nothing was written, since this would replace what `deploy compile` did not write, or what was edited since: "
        f"{names}. Move that away, or name another folder with --out.",
        "already_exists",
    )
