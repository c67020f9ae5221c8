"""The files of a release that follow from the models and groups. Our runtime follows them without a restart.

So they are no reason for an `up`: each `run` replaces those that differ.
"""

from orchestrator.protocol.filenames import document_file

# A hash of the devices and entities without their workers. It tells `up` when the documents differ in more than that.
LAYOUT_FILE = "layout.hash"


def workers_file(client: str) -> str:
    """A hash of all that the client's workers take from the live files."""
    return f"workers/{client}.hash"


def is_live(name: str, cluster: str) -> bool:
    is_document = name in (document_file("dc", cluster), document_file("conn", cluster))
    return is_document or name.startswith(("models/", "access/", "workers/"))
