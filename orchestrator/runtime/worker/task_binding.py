"""Make a task, and join it to the participant whose rows it gets."""

import functools

from orchestrator.domain.experiment import Data
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch, from_records, from_rows
from orchestrator.runtime.learning.modes import SingleRows
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.scoring import overrides
from orchestrator.runtime.worker.strategy import Strategy


def new_task(own: type | None, data: Data) -> Task:
    """`own` is the user's class, which need not inherit from Task."""
    own = own or Task
    task: Task = own() if issubclass(own, Task) else type(own.__name__, (own, Task), {})()
    if overrides(task, "parse") != data.is_raw:
        cause = "the data is raw, and the task has no parse" if data.is_raw else "the task's parse gets no lines"
        raise RuntimeFault(f"{cause}. Use parse and `raw: true` under experiment.data together.")
    return task


def bind(task: Task, participant: Participant, strategy: Strategy, device: str, single_rows: SingleRows | None) -> None:
    task.context = Context(participant, strategy, device)
    participant.reader.decode = functools.partial(decode, task, participant, strategy, single_rows)
    participant.on_round_start = functools.partial(task.start_round, task.context)
    participant.on_round_end = functools.partial(task.end_round, task.context)
    team = participant.team
    if team.phase.trains and not team.rounds and participant.order.speaks_for_team:
        for hook in ("start_round", "end_round"):
            if overrides(task, hook):
                participant.notify(
                    f"never calls its task's {hook}, which is for phases with `rounds` or `local_epochs`"
                )


def decode(
    task: Task, participant: Participant, strategy: Strategy, single_rows: SingleRows | None, payload: bytearray
) -> Batch:
    data = participant.team.phase.data
    if data.is_raw:
        inputs = participant.worker.model.inputs
        batch = from_records(payload, data, task.parse, inputs, participant.order.has_private_rows)
    else:
        batch = from_rows(payload, data)
    if strategy.device != "cpu":
        batch = batch.to(strategy.device)
    if overrides(task, "preprocess"):
        batch = strategy.preprocess(task.preprocess, batch)
    if single_rows:
        single_rows.before_batch(strategy.rows_at_once(batch), task.context.is_training)
    return batch
