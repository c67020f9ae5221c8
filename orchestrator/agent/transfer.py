"""Receive a file whole or not at all."""

from __future__ import annotations

import os

from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request


def receive(request: Request, path: str, size: int, digest: str) -> None:
    import hashlib

    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.part"
    seen = hashlib.sha256()
    try:
        with open(draft, "wb") as file:
            for chunk in request.chunks(size):
                seen.update(chunk)
                file.write(chunk)
        if seen.hexdigest() != digest:
            raise Refusal(f"{os.path.basename(path)} changed while it was being sent. Try again.", "transfer_damaged")
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def sync(path: str) -> None:
    """Make a file's content, or the names in a folder, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_tree(path: str) -> None:
    if os.path.lexists(path):
        import shutil

        shutil.rmtree(path)
