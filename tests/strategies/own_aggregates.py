"""A user's code, which test_aggregates.py ships beside its spec."""

import os
import random
from pathlib import Path

import numpy as np
import torch

from orchestrator.runtime.aggregate import Aggregate


def normed():
    """It has running statistics, a count of batches and a frozen layer."""
    layers = [torch.nn.Linear(64, 12), torch.nn.BatchNorm1d(12), torch.nn.Tanh(), torch.nn.Linear(12, 10)]
    layers[0].bias.requires_grad_(False)
    return torch.nn.Sequential(*layers)


class Garbage:
    def end_round(self, context):
        if context.index == 1:
            for parameter in context.model.parameters():
                parameter.data = float(context.config["size"]) * torch.randn_like(parameter)


class Afterthought:
    def train(self, context):
        for batch in context.reader:
            context.step(batch)
        if context.index == 1:
            next(context.model.parameters()).data.fill_(9)


class Sender:
    def end_round(self, context):
        context.send("number", 1)


class ByNumber(Aggregate):
    """Each tensor's rows are scaled in a way that needs its real shape, and each update's number and rows."""

    def select(self, available):
        return [] if self.round == 3 else [each for each in available if (each + self.round) % self.config["skip"]]

    def combine(self, weights, updates):
        assert [each.participant for each in updates] == sorted(each.participant for each in updates)
        shares = [each.rows * (1 + each.participant) for each in updates]
        for name in weights:
            mean = sum(each.weights[name] * share for each, share in zip(updates, shares, strict=True)) / sum(shares)
            if name in self.trainable:
                mean[0] = weights[name][0]
            weights[name] = mean
        return weights


class Usual:
    def select(self, available):
        return super().select(available)


class Remembering(Aggregate):
    def __init__(self):
        self.state["picks"], self.state["rate"] = {}, 0.9

    def select(self, available):
        return sorted(available, key=lambda each: self.state["picks"].get(each, 0) + random.random())[:2]

    def combine(self, weights, updates):
        self.state["rate"] *= 0.99
        self.last = updates[0].participant
        for update in updates:
            self.state["picks"][update.participant] = self.state["picks"].get(update.participant, 0) + 1
        means = super().combine(weights, updates)
        return {name: x * self.state["rate"] + 0.01 * torch.randn_like(x) for name, x in means.items()}


class Dying(Remembering):
    def combine(self, weights, updates):
        marker = Path(self.config["marker"])
        if self.round == 4 and not marker.exists():
            marker.touch()
            os._exit(1)
        return super().combine(weights, updates)


class InArrays(Aggregate):
    @torch.no_grad()
    def select(self, available):
        self.participants = [torch.tensor(4), np.int64(1)]
        return self.participants

    def combine(self, weights, updates):
        return {"w": np.arange(6).reshape(2, 3)[::-1]}


class Mistaken(Aggregate):
    def select(self, available):
        if self.config["mistake"] == "sends":
            self.send("late", 1)
        return self.config.get("choice", available)

    def combine(self, weights, updates):
        name, mistake = self.trainable[0], self.config["mistake"]
        if mistake == "raises":
            return weights["absent"]
        if mistake == "keeps":
            self.state["generator"] = random.Random()
        return {
            "shape": {name: weights[name].T},
            "name": {"weight": weights[name]},
            "nan": {name: weights[name] / 0},
            "nothing": None,
        }.get(mistake, weights)


class LikeFlower:
    def combine(self, results):
        return results


class Misspelt(Aggregate):
    def aggregate(self, weights, updates):
        return weights


class WithArguments(Usual):
    def __init__(self, rate):
        self.rate = rate
