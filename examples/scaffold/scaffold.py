"""SCAFFOLD (Karimireddy et al., 2020): control variates keep local steps from drifting towards a participant's rows."""

import functools

import torch

from orchestrator.runtime.aggregate import Aggregate
from orchestrator.runtime.task import Task


class Server(Aggregate):
    def combine(self, weights, updates):
        for name in self.trainable:
            # The server's variate stays the mean of all participants' variates, drawn or not.
            change = sum(update.extras[name] for update in updates) / self.participants
            self.state[name] = self.state.get(name, 0) + change
            self.send(name, self.state[name])
        step = self.config.get("step", 1) / len(updates)
        return {name: value + step * sum(update.delta[name] for update in updates) for name, value in weights.items()}


class Participant(Task):
    def start_round(self, context):
        self.sums, self.steps, self.hooks = {}, {}, []
        for name, parameter in context.model.named_parameters():
            if parameter.requires_grad and name not in context.personal:
                self.sums[name], self.steps[name] = torch.zeros_like(parameter), 0
                correction = context.received(name, 0) - context.state.get(name, 0)
                self.hooks.append(parameter.register_hook(functools.partial(self.correct, name, correction)))

    def correct(self, name, correction, gradient):
        self.sums[name] += gradient
        self.steps[name] += 1
        return gradient + correction

    def end_round(self, context):
        for hook in self.hooks:
            hook.remove()
        for name, total in self.sums.items():
            # Under plain SGD, this mean gradient is the paper's option II: c_i - c + (x - y) / (steps * lr).
            variate = total / max(1, self.steps[name])
            context.send(name, variate - context.state.get(name, 0))
            context.state[name] = variate
