"""Fetch from Hugging Face on the operator's machine, at the commit in the lock file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from orchestrator.domain.hub_address import HubAddress
from orchestrator.errors import DeployError
from orchestrator.spec.lock_file import Lock, Snapshot, lock_path, read_lock, write_lock
from orchestrator.wording import some

_SECONDS = 60
_SAFETENSORS = ".safetensors"
# Many repositories hold the same weights again for other frameworks, and pickled.
_OTHER_FRAMEWORKS = (".h5", ".msgpack", ".ot", ".onnx", ".onnx_data", ".tflite", ".gguf", ".mlmodel")
_THEIR_FOLDERS = {"onnx", "openvino", "coreml"}
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")


def fetch_files(address: HubAddress, spec: Path) -> dict[str, Path]:
    """By their paths in the repository."""
    snapshot = _snapshot(address, spec)
    return {name: _download(address, snapshot.commit, name) for name in snapshot.files}


def fetch_weights(address: HubAddress, spec: Path) -> Path:
    snapshot = _snapshot(address, spec)
    names = [name for name in snapshot.files if name.endswith(_SAFETENSORS)]
    if len(names) != 1:
        cause = f"{address} has several safetensors files: {some(names)}" if names else f"{address} has no safetensors"
        fix = "Name one after the repository" if names else "Convert it"
        raise DeployError(f"{cause}. {fix}, or list it under the model's `files` and load it in a factory.", "hub")
    return _download(address, snapshot.commit, names[0])


def wanted_files(names: list[str], path: str) -> list[str]:
    if path in names:
        return [path]
    inside = {name: PurePosixPath(name).relative_to(path) for name in names if PurePosixPath(name).is_relative_to(path)}
    with_safetensors = {each.parent for each in inside.values() if each.suffix == _SAFETENSORS}
    wanted = []
    for name, each in inside.items():
        is_for_others = each.suffix in _OTHER_FRAMEWORKS or each.parts[0] in _THEIR_FOLDERS
        is_second_copy = each.suffix in _PICKLES and each.parent in with_safetensors
        if not (is_for_others or is_second_copy or each.name.startswith(".")):
            wanted.append(name)
    return sorted(wanted)


def _snapshot(address: HubAddress, spec: Path) -> Snapshot:
    lock = read_lock(lock_path(spec))
    if str(address) not in lock.repositories:
        with _explaining(address):
            from huggingface_hub import HfApi

            revision = _locked_commit(lock, address) or address.revision
            found = HfApi().model_info(address.repository, revision=revision, timeout=_SECONDS)
        names = [each.rfilename for each in found.siblings or ()]
        if not (found.sha and (files := wanted_files(names, address.path))):
            raise DeployError(f"{address} has no file for PyTorch. Name one of {some(names, 12)}.", "hub")
        lock.repositories[str(address)] = Snapshot(found.sha, files)
        write_lock(lock_path(spec), lock)
        lock = read_lock(lock_path(spec))  # This checks that no name leads out of its folder.
    return lock.repositories[str(address)]


def _locked_commit(lock: Lock, address: HubAddress) -> str | None:
    """Files of one revision belong together, whenever each was added to the spec."""
    for text, snapshot in lock.repositories.items():
        other = HubAddress.parse(text)
        if other and (other.repository, other.revision) == (address.repository, address.revision):
            return snapshot.commit
    return None


def _download(address: HubAddress, commit: str, name: str) -> Path:
    """A file of that commit which is in Hugging Face's own cache needs no network."""
    with _explaining(address):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(address.repository, name, revision=commit, etag_timeout=_SECONDS))


@contextlib.contextmanager
def _explaining(address: HubAddress) -> Iterator[None]:
    try:
        yield
    except ImportError:
        fix = "Install it with `pip install '.[hub]'` in deploy's checkout"
        raise DeployError(f"{address} needs the package huggingface-hub. {fix}.", "hub") from None
    except Exception as error:  # The library passes on the errors of whichever HTTP client its release uses.
        said = next(iter(str(error).strip().splitlines()), type(error).__name__)
        fix = "Check the name and this machine's network. A private or gated repository needs HF_TOKEN, here only"
        raise DeployError(f"cannot fetch {address}: {said[:300].rstrip('.')}. {fix}.", "hub") from None
