"""Loss and accuracy from what workers report. Means are weighted by samples."""

from typing import Any


def score(results: list[dict[str, Any]]) -> dict[str, Any]:
    losses = [sum(epoch) for epoch in zip(*(result["losses"] for result in results), strict=True)]
    samples = [sum(epoch) for epoch in zip(*(result["samples"] for result in results), strict=True)]
    curve = [loss / count if count else None for loss, count in zip(losses, samples, strict=True)]
    scored = samples[-1] if samples else 0
    return {
        "loss": curve[-1] if curve else None,
        "accuracy": sum(result["correct"] for result in results) / scored if scored else None,
        "samples": sum(samples),
        "epoch_losses": curve,
    }


def batch_counts(sent: int, done: int) -> dict[str, int]:
    sent = max(sent, done)  # a source's last report can be older than its worker's
    return {"sent": sent, "done": done, "lost": sent - done}
