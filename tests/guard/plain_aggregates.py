"""The aggregates with their default keys, written from docs/aggregation.md. It imports nothing of the product's."""

import torch


def combiner(aggregate, modules, weights):
    """A function from each module's value of a tensor to the group's."""
    if aggregate == "mean":
        return lambda values: sum(value * weight / sum(weights) for value, weight in zip(values, weights, strict=True))
    if aggregate == "krum":
        chosen = krum(modules)
        return lambda values: values[chosen]
    count = len(modules)
    cut = (count - 1) // 2 if aggregate == "median" else max(1, count // 5)
    return lambda values: sum(torch.stack(values).sort(dim=0).values[cut : count - cut]) / (count - 2 * cut)


def krum(modules, faulty=1):
    def vector(module):
        tensors = [*module.parameters(), *module.buffers()]
        return torch.cat([each.detach().double().flatten() for each in tensors if each.is_floating_point()])

    vectors = [vector(module) for module in modules]
    distances = [sorted(float((one - other).square().sum()) for other in vectors)[1:] for one in vectors]
    scores = [sum(each[: len(modules) - faulty - 2]) for each in distances]
    return scores.index(min(scores))
