"""The names of the files that the operator and the devices exchange."""


def document_file(prefix: str, cluster: str) -> str:
    """`prefix` is dc, conn or exp: stock Nerlnet finds the documents by it."""
    return f"{prefix}_{cluster}.json"


def model_file(model: str) -> str:
    return f"models/{model}.py"


def weights_file(owner: str) -> str:
    return f"weights/{owner}.safetensors"


RUNS_FOLDER = "runs"
AUTHORITY_FILE = "tls/ca.pem"
CERTIFICATE_FILE = "tls/device.pem"
KEY_FILE = "tls/device.key"
