"""A federated job in plain PyTorch, as all peers share it. They get it as JSON in the variable JOB."""

import functools
import itertools
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

JOB = SimpleNamespace(**json.loads(os.environ["JOB"]))
BATCH = 10
WARM_UP = 2  # rounds that are not timed
torch.set_num_threads(1)


def make_model():
    if JOB.model == "cnn":
        blocks = ((nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 6), (6, 16)))
        first = [nn.Unflatten(1, (1, 28, 28)), *itertools.chain(*blocks), nn.Flatten()]
        return nn.Sequential(*first, *dense_layers([256, 120, 84, 10]))
    return nn.Sequential(*dense_layers(JOB.model))


def dense_layers(widths):
    return [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())][:-1]


@functools.cache
def table(name):
    with np.load(Path(JOB.folder, f"{name}.npz")) as arrays:
        return torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"]).long()


def share(number):
    """A participant's rows. The file is in no order, so equal cuts of it are an even split."""
    features, labels = table("train")
    size = len(labels) // JOB.participants
    return features[number * size : (number + 1) * size], labels[number * size : (number + 1) * size]


def train_one_pass(model, features, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=JOB.lr)
    for rows, right in zip(features.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(rows), right).backward()
        optimizer.step()


class Stopwatch:
    def __init__(self):
        self._ends = []

    def end_round(self):
        self._ends.append(time.perf_counter())

    def report(self, model):
        assert len(self._ends) == JOB.rounds
        timed = self._ends[WARM_UP - 1 :]
        features, labels = table("test")
        with torch.no_grad():
            accuracy = (model(features).argmax(dim=1) == labels).double().mean().item()
        print(json.dumps({"rate": (len(timed) - 1) / (timed[-1] - timed[0]), "accuracy": accuracy}), flush=True)
