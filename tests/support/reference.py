"""Plain PyTorch in one process, to check the cluster against. Its users need the `torch` fixture."""

import copy
import hashlib
import runpy

import numpy as np

from tests.support.workspace import DIGITS


def rows_of(path):
    import torch

    return torch.from_numpy(np.loadtxt(path, delimiter=",", dtype="f4"))


def digits():
    return rows_of(DIGITS / "digits.csv")


def model_class(folder, model):
    return runpy.run_path(str(folder / f"models/{model}.py"))["Model"]


def trained(result, model, weights):
    from safetensors.torch import load_file

    module = model_class(result.folder, model)()
    module.load_state_dict(load_file(result.folder / f"weights/{weights}.safetensors"))
    return module


def untrained(result, model, weights):
    """As the run began: the same seed, and the same scaling."""
    import torch

    ended = trained(result, model, weights)
    torch.manual_seed(int.from_bytes(hashlib.sha256(f"{result.record['seed']}/{weights}".encode()).digest()[:4], "big"))
    module = type(ended)()
    module.load_state_dict({key: x for key, x in ended.named_buffers() if "scale" in key}, strict=False)
    return module


def accuracy(module, rows):
    return (module.classify(module(rows[:, :-1])) == rows[:, -1]).float().mean().item()


def distance(first, second):
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return max((ours - theirs).abs().max().item() for ours, theirs in pairs)


def loss(module, batch):
    import torch

    return torch.nn.functional.cross_entropy(module.body(batch[:, :-1]), batch[:, -1].long())


def train(module, batches, optimizer, loss=loss):
    for batch in batches:
        optimizer.zero_grad()
        loss(module, batch).backward()
        optimizer.step()
    return module


def fedavg(start, rounds, make_optimizer, rows_held):
    """A round has each member's batches."""
    members = [copy.deepcopy(start) for _ in rows_held]
    optimizers = [make_optimizer(member.parameters()) for member in members]
    for shares in rounds:
        for member, share, optimizer in zip(members, shares, optimizers, strict=True):
            train(member, share, optimizer)
        for copies in zip(*(member.parameters() for member in members), strict=True):
            mean = sum(each.data * rows for each, rows in zip(copies, rows_held, strict=True)) / sum(rows_held)
            for each in copies:
                each.data.copy_(mean)
    return members[0]
