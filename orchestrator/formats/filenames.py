"""The names of the files that the operator and the devices exchange."""


def document_file(prefix: str, cluster: str, suffix: str = ".json") -> str:
    """`prefix` is dc, conn or exp: stock Nerlnet finds the documents by it."""
    return f"{prefix}_{cluster}{suffix}"


def model_file(model: str, suffix: str = ".py") -> str:
    return f"models/{model}{suffix}"


def weights_file(owner: str) -> str:
    return f"weights/{owner}.safetensors"


def checkpoint_file(phase: str, owner: str, iteration: int | None = None) -> str:
    """Without an `iteration`, the weights at the end of the phase."""
    return f"checkpoints/{phase}/{owner}/{'final' if iteration is None else f'{iteration:08d}'}.safetensors"


def access_file(router: str) -> str:
    return f"access/{router}.json"


def issuers_file(router: str) -> str:
    """The issuers of the certificates that the router admits."""
    return f"tls/issuers/{router}.pem"


PREDICTIONS_FOLDER = "predictions"
CODE_FOLDER = "code"
RUNS_FOLDER = "runs"
SOCKETS_FOLDER = "sockets"
AUTHORITY_FILE = "tls/ca.pem"
CERTIFICATE_FILE = "tls/device.pem"
KEY_FILE = "tls/device.key"
