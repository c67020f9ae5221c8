"""The names of the files that the operator and the devices exchange."""

import re


def document_file(prefix: str, cluster: str, suffix: str = ".json") -> str:
    """`prefix` is dc, conn or exp: stock Nerlnet finds the documents by it."""
    return f"{prefix}_{cluster}{suffix}"


def model_file(model: str, suffix: str = ".py") -> str:
    return f"models/{model}{suffix}"


def series_of(name: str) -> str:
    """What the names of files have in common that differ only in their iteration."""
    return re.sub(r"\d+(?=\.safetensors$)", "*", name)


def weights_file(owner: str) -> str:
    return f"weights/{owner}.safetensors"


def personal_file(group: str) -> str:
    return f"personal/{group}.safetensors"


def own_scores_file(phase: str, group: str) -> str:
    return f"participants/{phase}/{group}.csv"


def checkpoint_file(phase: str, owner: str, iteration: int | None = None) -> str:
    """Without an `iteration`, the weights at the end of the phase."""
    return f"checkpoints/{phase}/{owner}/{'final' if iteration is None else f'{iteration:08d}'}.safetensors"


def latest_file(phase: str, owner: str, iteration: int) -> str:
    """The checkpoint that nobody asked for. It is replaced by the next, and is left only by a phase that fails."""
    return f"checkpoints/{phase}/{owner}/latest-{iteration:08d}.safetensors"


def history_file(phase: str, team: str) -> str:
    """What a team's checkpoints would otherwise each repeat. It only grows, by lines of JSON."""
    return f"checkpoints/{phase}/{team}/history.jsonl"


def draws_file(phase: str, group: str) -> str:
    """Which of the group's `participants` trained in each round."""
    return f"draws/{phase}/{group}.csv"


def iteration_of(name: str) -> int | None:
    """That of a checkpoint, from the name of its file."""
    match = re.fullmatch(r"(?:latest-)?(\d+)\.safetensors", name)
    return int(match[1]) if match else None


CHECKPOINT_FORMAT = 2


def access_file(router: str) -> str:
    return f"access/{router}.json"


def issuers_file(router: str) -> str:
    """The issuers of the certificates that the router admits."""
    return f"tls/issuers/{router}.pem"


PREDICTIONS_FOLDER = "predictions"
SPEC_FILE = "spec.yaml"
DEVICES_FILE = "devices.yaml"
CODE_FOLDER = "code"
RUNS_FOLDER = "runs"
SOCKETS_FOLDER = "sockets"
AUTHORITY_FILE = "tls/ca.pem"
CERTIFICATE_FILE = "tls/device.pem"
KEY_FILE = "tls/device.key"
