"""The benchmarks' models in plain PyTorch, with batches of the right shape."""

import itertools

import torch
from torch import nn

WIDTHS = {"small": (5, 16, 8, 3), "large": (5, 1000, 1000, 3)}


def make(name):
    torch.manual_seed(0), torch.set_num_threads(1)
    if name == "cnn":
        blocks = ((nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 8), (8, 16)))
        layers = [nn.Unflatten(1, (1, 28, 28)), *itertools.chain(*blocks), nn.Flatten(), nn.Linear(400, 10)]
        return nn.Sequential(*layers), torch.rand(5000, 784).split(50), torch.randint(10, (5000,)).split(50)
    layers = [layer for pair in itertools.pairwise(WIDTHS[name]) for layer in (nn.Linear(*pair), nn.ReLU())]
    rows = torch.randn(5000, 5)
    return nn.Sequential(*layers[:-1]), rows.split(50), rows[:, :3].argmax(dim=1).split(50)


def step(model, optimizer, rows, labels):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(rows), labels)
    loss.backward()
    optimizer.step()
    return loss.item()
