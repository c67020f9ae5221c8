"""Score batches without training on them: in a prediction phase, and in validation."""

import torch

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.task import Task
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.tally import Answers, Tally


def overrides(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)


def score(task: Task, strategy: Alone, batch: Batch, tally: Tally) -> tuple[float | None, Answers | None]:
    """The loss and the answers, as far as this worker has them."""
    if not overrides(task, "predict"):
        outcome = strategy.evaluate(batch)
        return (outcome[0], tally.add_batch(batch, outcome[1], outcome[0])) if outcome else (None, None)
    with torch.no_grad():
        predicted = task.predict(batch)
    if predicted is None or not batch.labels.numel():
        return None, None
    given, right = torch.as_tensor(predicted, device=batch.labels.device), batch.labels
    if given.numel() != right.numel():
        cause = f"the task's predict gives the shape {list(given.shape)} for labels of the shape {list(right.shape)}"
        raise RuntimeFault(f"{cause}. Return a class index, or the values, for each row.")
    shape = (len(right), -1) if given.is_floating_point() else (-1,)
    given = given.reshape(shape) if given.is_floating_point() else given.reshape(shape).long()
    answers = Answers(given, torch.zeros(len(given)), right.reshape(shape).to(given.dtype))
    tally.add(answers)
    return None, answers
