"""Federated averaging in plain PyTorch, written from the paper. It shares no code with the product."""

import copy

import torch

from testbed.soak.experiment import BATCH_SIZE, LEARNING_RATE, table
from testbed.soak.member_code import build


def replay(group, missed):
    """The group's final module. `missed` has each member's absences, as pairs of a first and a last round."""
    rows, average = torch.from_numpy(table()), build()
    for number in range(1, group.rounds + 1):
        present = present_members(group, missed, number)
        shares = [rows[group.rows[member].start : group.rows[member].stop] for member in present]
        trained = [_train(copy.deepcopy(average), share, group.local_epochs).state_dict() for share in shares]
        total = sum(len(share) for share in shares)
        mean = {
            name: sum(weights[name] * len(share) / total for weights, share in zip(trained, shares, strict=True))
            for name in average.state_dict()
        }
        average.load_state_dict(mean)
    return average


def present_members(group, missed, number):
    def is_absent(member):
        return any(first <= number <= last for first, last in missed.get(member, ()))

    return [member for member in group.members if not is_absent(member)]


def _train(module, rows, epochs):
    for _ in range(epochs):
        for batch in rows.split(BATCH_SIZE):
            module.zero_grad()
            torch.nn.functional.cross_entropy(module(batch[:, :-1]), batch[:, -1].long()).backward()
            for parameter in module.parameters():
                parameter.data -= LEARNING_RATE * parameter.grad
    return module
