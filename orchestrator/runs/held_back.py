"""Refuse to train a model without statistics that it needs and that the devices hold back."""

from orchestrator.domain.model import Model
from orchestrator.errors import UsageError
from orchestrator.statistics import MIN_ROWS
from orchestrator.wording import some


def require_statistics(model: Model, sources: list[str], *, has_weights: bool, has_statistics: bool) -> None:
    """`sources` read their own files. A model that `has_weights` has its layers' statistics with them."""
    if model.fitted_layer("bounding") and not has_weights:
        cause = (
            f"{model.name} would be bounded by the range of its targets, which stays on the device of {some(sources)}"
        )
        raise UsageError(f"{cause}, so nothing was run. Give its bounding layer `bounds`.")
    if has_statistics:
        return
    needs = []
    for kind in ("scaling", "unscaling"):
        if model.fitted_layer(kind) and not has_weights:
            needs.append(f"{kind} layer")
    if model.loss.type in ("normalized_se", "weighted_se"):
        needs.append(f"loss {model.loss.type}")
    if needs:
        raise UsageError(
            f"{model.name} needs statistics for its {' and its '.join(needs)}, and {some(sources)} trains on too few "
            f"rows of its own file to tell any, so nothing was run. They count in whole blocks of {MIN_ROWS} rows. "
            "Train on more rows, start from `weights`, or use `type: nn` with a plain loss."
        )
