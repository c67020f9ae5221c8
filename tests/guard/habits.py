"""Things that people's modules and training loops do. The workers import this file as a user's own code."""

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

FEATURES, WIDTH, CLASSES = 5, 6, 3


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, p=2, dim=0, maxnorm=0.55)
        return super().forward(x)


class Spare(nn.Linear):
    """One parameter never gets a gradient, and another only from some batches."""

    def __init__(self, *widths):
        super().__init__(*widths)
        self.never, self.sometimes = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return super().forward(x) * self.sometimes if self.training and len(x) % 2 else super().forward(x)


class MadeLate(nn.Module):
    def forward(self, x):
        if not hasattr(self, "made"):
            self.made = nn.Linear(x.shape[1], WIDTH, dtype=x.dtype)
        return self.made(x)


class Wide(nn.Linear):
    """Float64 within a module that is otherwise float32."""

    def forward(self, x):
        return super().forward(x.double()).float()


class Last(nn.Linear):
    def forward(self, x):
        return super().forward(x) * getattr(self, "temperature", 1)


def tied():
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


LAYERS = {
    "plain": lambda: nn.Linear(WIDTH, WIDTH),
    "rebinds": lambda: MaxNorm(WIDTH, WIDTH),
    "spare": lambda: Spare(WIDTH, WIDTH),
    "frozen": lambda: nn.Linear(WIDTH, WIDTH).requires_grad_(False),
    "lazy": lambda: nn.LazyLinear(WIDTH),
    "late": MadeLate,
    "wide": lambda: Wide(WIDTH, WIDTH).double(),
    "norm": lambda: nn.BatchNorm1d(WIDTH, eps=0.1),
    "resting_norm": lambda: nn.BatchNorm1d(WIDTH).eval(),
    "dropout": lambda: nn.Dropout(0.3),
    "tied": tied,
}


def build(layers, is_double):
    first = nn.Linear(FEATURES, WIDTH)
    net = nn.Sequential(first, nn.Tanh(), *(LAYERS[name]() for name in layers), nn.Tanh(), Last(WIDTH, CLASSES))
    return net.double() if is_double else net


def linear_layers(module):
    return [part for part in module.modules() if isinstance(part, nn.Linear)]


def before_training(habit, module):
    if habit == "adds_parameter":
        last = linear_layers(module)[-1]
        last.temperature = nn.Parameter(1 + torch.rand((), dtype=last.weight.dtype))


def before_step(habit, module, iteration):
    first = linear_layers(module)[0]
    if habit == "unfreezes":
        first.requires_grad_(iteration >= 3)
    elif habit == "partial_zero_grad":
        first.zero_grad()
    elif habit == "clamps":
        vector_to_parameters(parameters_to_vector(first.parameters()).detach().clamp(-0.35, 0.35), first.parameters())


def hook(habit, features):
    return features * 3 + 1 if habit == "scales" else features


OWN_RATE = 0.05


class Habit:
    def preprocess(self, batch):
        return hook(self.context.config["habit"], batch.features), batch.labels

    def train(self, context):
        habit, module = context.config["habit"], context.model
        before_training(habit, module)
        by_epoch = (batch for epoch in context.epochs() for batch in epoch) if habit == "reads_epochs" else None
        for batch in by_epoch or context.reader:
            before_step(habit, module, context.iteration)
            if habit == "own_optimizer":
                self.own_step(context, batch)
            else:
                context.step(batch)

    def own_step(self, context, batch):
        context.model.zero_grad()
        loss = nn.functional.cross_entropy(context.model.body(batch.features), batch.labels)
        loss.backward()
        with torch.no_grad():
            for parameter in context.model.parameters():
                if parameter.grad is not None:
                    parameter -= OWN_RATE * parameter.grad
        context.report_loss(loss, len(batch.labels))
        context.advance()
