"""Draw the cluster or a model in the format that the user names."""

from collections.abc import Callable

from orchestrator.diagrams.mermaid import model_mermaid, topology_mermaid
from orchestrator.diagrams.model_svg import model_svg
from orchestrator.diagrams.scene import Scene
from orchestrator.diagrams.svg import topology_svg
from orchestrator.diagrams.text import model_text, topology_text
from orchestrator.domain.model import Model
from orchestrator.errors import UsageError
from orchestrator.spec.document import suggest

_TOPOLOGY: dict[str, Callable[[Scene], str]] = {"text": topology_text, "mermaid": topology_mermaid, "svg": topology_svg}
_MODEL = {"text": model_text, "mermaid": model_mermaid, "svg": model_svg}


def draw(subject: Scene | Model, form: str) -> str:
    if form not in _MODEL:
        raise UsageError(f"there is no format '{form}': {suggest(form, _MODEL, '')}")
    if isinstance(subject, Model):
        return _MODEL[form](subject)
    return _TOPOLOGY[form](subject)
