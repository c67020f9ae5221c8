"""Score batches without training on them: in a prediction phase, and in validation."""

import torch

from orchestrator.protocol.places import OFFSET_BITS, PRIVATE, UNTRACED
from orchestrator.protocol.reports import VoteResult
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.score_sums import Answers, ScoreSums
from orchestrator.runtime.learning.tracing import RowTracer
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.predictions import Predictions
from orchestrator.runtime.worker.strategy import Strategy


def overrides(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)


def score(task: Task, strategy: Strategy, batch: Batch, sums: ScoreSums) -> tuple[float | None, Answers | None]:
    """The loss and the answers, as far as this worker has them."""
    if not overrides(task, "predict"):
        outcome = strategy.evaluate(batch)
        return (outcome[0], sums.add_batch(batch, outcome[1], outcome[0])) if outcome else (None, None)
    with torch.no_grad():
        predicted = task.predict(batch)
    if predicted is None or not strategy.has_answers:
        return None, None
    given, right = torch.as_tensor(predicted, device=batch.labels.device), batch.labels
    rows = len(right)
    if right.numel() not in (0, given.numel()) or given.numel() % rows or not given.numel():
        cause = f"the task's predict gives the shape {list(given.shape)} for labels of the shape {list(right.shape)}"
        raise RuntimeFault(f"{cause}. Return a class index, or the values, for each row.")
    if given.is_floating_point() and not right.is_floating_point() and (given != given.round()).any():
        raise RuntimeFault("the task's predict gives fractions, and the labels are classes. Return class indexes.")
    if not right.is_floating_point() or (not given.is_floating_point() and given.numel() == rows):
        answers = Answers(
            given.flatten().long(),
            torch.zeros(rows),
            right.flatten().long() if right.numel() else torch.full((rows,), -1),
        )
    else:
        answers = Answers(
            given.reshape(rows, -1).float(), torch.zeros(rows), right.reshape(rows, right.numel() // rows)
        )
    if not right.numel():
        return None, answers
    sums.add(answers)
    return None, answers


def predict_all(participant: Participant, strategy: Strategy, task: Task) -> VoteResult | None:
    """Returns the outcome of an ensemble's vote, if this worker counted it."""
    order, reader, worker = participant.order, participant.reader, participant.worker
    owner = worker.weights_name if order.is_joint else worker.name
    predictions = Predictions(participant, owner, is_own=overrides(task, "predict"))
    tracer = RowTracer(task.preprocess) if overrides(task, "preprocess") else None
    if tracer:
        vars(task)["preprocess"] = tracer
    for batch in reader:
        rows = tracer.rows if tracer else torch.arange(reader.latest_rows)
        number = _take_personal(participant)
        loss, answers = score(task, strategy, batch, participant.score_sums)
        if loss is not None:
            participant.log.add_loss(0, loss, len(batch.features), participant.counts.iteration + 1)
        if answers:
            source, offset = reader.latest.source, reader.latest.header.index * order.batch_size
            places = torch.full((len(answers.given),), UNTRACED) if rows is None else rows + offset
            if source in order.streams:
                places += order.streams[source] << OFFSET_BITS
            else:
                places.fill_(PRIVATE)
            predictions.add(places, answers, number)
            strategy.note_answers(source, range(offset, offset + reader.latest_rows), rows, places, answers)
        participant.count_iteration()
    predictions.flush()
    return strategy.finish_prediction()


def _take_personal(participant: Participant) -> int | None:
    """Returns whose personal tensors predict the latest batch. A population's participants take the batches in turn."""
    personal, group = participant.personal, participant.worker.group
    if not (personal and group and group.participants):
        return personal.participant if personal else None
    number = participant.reader.latest.header.index % group.participants
    personal.load(number)
    return number
