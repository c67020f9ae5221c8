"""Every strategy in one process, with `torch.optim`. It imports nothing of the product's."""

import contextlib
import copy
import hashlib
import math
import random
from dataclasses import dataclass, replace

import torch
from torch import nn

from tests.guard import habits
from tests.guard.plain_aggregates import combiner
from tests.guard.plain_rows import Rows, spread
from tests.guard.plain_stopping import Stopping


def seed_with(text):
    torch.manual_seed(int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "big"))


@dataclass
class Outcome:
    weights: dict  # by their names in a weights file
    iterations: int
    validations: list
    test_loss: float


class Member:
    def __init__(self, seed, plan, rows_held):
        seed_with(seed)
        self.generator, self.plan, self.rows_held = torch.get_rng_state(), plan, rows_held
        self.iteration = self.rounds = self.last_round = 0

    @contextlib.contextmanager
    def at_work(self):
        torch.set_rng_state(self.generator)
        yield
        self.generator = torch.get_rng_state()


class Trainer:
    def __init__(self, team, experiment, numbers, weights_name, dealt=None):
        """`numbers` are those of the members that share the weights."""
        self.team, self.experiment, self.stopping = team, experiment, Stopping(experiment.phase)
        self.settings = experiment.phase.get("optimizer", {"type": "sgd", "lr": habits.OWN_RATE})
        self.rows = Rows(experiment, self.stopping.decides_by_validation, team.strategy == "fedavg", dealt)
        self.features = habits.hook(team.habit, torch.from_numpy(experiment.table[:, :-1]))
        self.labels = torch.from_numpy(experiment.table[:, -1]).long()
        seed_with(f"{experiment.seed}/{weights_name}")
        self.module = self.build(numbers)
        lanes = [self.rows.batches(number, takes_all=team.strategy == "pipeline") for number in numbers]
        self.planned, self.turns = sum(map(len, lanes)), max(map(len, lanes))
        sources = {stream["source"] for stream in experiment.streams}
        self.has_own_rows = len(sources) > 1 or (team.strategy == "fedavg" and sources != {"cast"})
        self.has_norm = bool({"norm", "resting_norm"} & set(team.layers or ()))
        self.members = [
            Member(f"{experiment.seed}/train/{team.members[number]}", self.plan(lane), len(self.rows.held_by(number)))
            for number, lane in zip(numbers, lanes, strict=True)
        ]
        self.iteration = self.consumed = 0

    def build(self, numbers):
        team = self.team
        if team.layers is None:
            measured = self.rows.training
            if team.habit == "scales":  # a hook is measured on the rows of the team's own streams
                measured = sorted({row for number in numbers for row in self.rows.held_by(number)})
            known = self.features[measured].double()
            spread_of_columns = torch.where(known.amax(0) > known.amin(0), known.std(0, correction=0), 1)
            self.features = (self.features - known.mean(0).float()) / spread_of_columns.float()
            return nn.Sequential(
                nn.Linear(habits.FEATURES, habits.WIDTH), nn.Tanh(), nn.Linear(habits.WIDTH, habits.CLASSES)
            )
        self.features = self.features.double() if team.is_double else self.features
        module = habits.build(team.layers, team.is_double)
        if team.strategy == "pipeline":
            self.make_late_layers(module)
        return module

    def make_late_layers(self, module):
        with in_eval_mode(module), torch.no_grad():
            module(self.features[:2])

    def plan(self, lane):
        turns = self.turns if self.has_own_rows else len(lane)
        if self.team.strategy not in ("bsp", "allreduce"):
            return spread(lane, turns)
        return spread(lane, turns, 8 if self.has_norm else 1)

    def run(self):
        if "rounds" in self.experiment.phase:
            self.draw_rounds()
        elif self.planned:
            self.federate() if self.team.strategy == "fedavg" else self.train_in_step()
        module = self.stopping.final(self.module, self.validate)
        names = {"0": "body.dense1", "2": "body.dense2"} if self.team.layers is None else {}
        weights = {}
        for key, value in module.state_dict().items():
            layer, _, rest = key.partition(".")
            if not key.endswith("num_batches_tracked"):
                weights[f"{names.get(layer, f'body.net.{layer}')}.{rest}"] = value
        return Outcome(weights, self.iteration, self.stopping.validations, self.score(module, self.rows.test)[0])

    def prepare(self, members):
        """The first member to make a tensor gives the group its value."""
        for member in reversed(members):
            with member.at_work():
                habits.before_training(self.team.habit, self.module)
        if len(self.members) > 1:
            state = self.module.state_dict()
            before = {name: x.clone() for name, x in state.items() if not nn.parameter.is_lazy(x)}
            torch.set_rng_state(members[0].generator)
            with torch.no_grad():
                self.forward(self.module, members[0].plan[0][1])
            self.module.load_state_dict(before, strict=False)

    def train_in_step(self):
        """One step on the rows of all members together. Alone, that is the plainest of loops."""
        working = [member for member in self.members if member.plan]
        self.prepare(working)
        optimizer = None
        for turn in range(1, self.turns + 1):
            parts = [(member, *each[1:]) for member in working for each in member.plan if each[0] == turn]
            for number in range(self.team.model.get("epochs_per_batch", 1)):
                self.module.zero_grad()
                self.backward_together(parts, is_first_pass=not number)
                optimizer = optimizer or self.make_optimizer(self.module)
                self.step(self.module, optimizer, turn)
            for member, _, is_whole in parts:
                member.iteration += 1
                self.consumed += is_whole
            if self.advance(1):
                return

    def backward_together(self, parts, is_first_pass):
        module, total, trainable = self.module, sum(len(rows) for _, rows, _ in parts), set()
        is_uneven = len({sum(each[2] for each in member.plan) for member in self.members if member.plan}) > 1
        if is_uneven and self.has_norm and self.has_own_rows:  # every row weighs the same, whichever step it is in
            divisor = sum(len(rows) for member in self.members for _, rows, _ in member.plan) / self.turns
        else:
            divisor = total
        before, moved = {name: x.clone() for name, x in module.named_buffers()}, {}
        for member, rows, _ in parts:
            gradients = {parameter: parameter.grad for parameter in module.parameters()}
            if is_first_pass:
                habits.before_step(self.team.habit, module, member.iteration)
            else:
                habits.before_step(
                    self.team.habit if self.team.habit == "unfreezes" else None, module, member.iteration
                )
            for parameter, gradient in gradients.items():
                parameter.grad = gradient
            module.load_state_dict(before, strict=False)
            with member.at_work():
                loss = self.loss(module, rows, counts=is_first_pass)
            (loss * len(rows) / divisor).backward()
            trainable |= {each for each in module.parameters() if each.requires_grad}
            for name, value in module.named_buffers():
                if not torch.equal(value, before[name]):
                    moved.setdefault(name, []).append((value.clone(), len(rows)))
        means = {name: sum(x * n for x, n in each) / sum(n for _, n in each) for name, each in moved.items()}
        module.load_state_dict(before | means, strict=False)
        for parameter in trainable:
            parameter.requires_grad_()
        self.add_penalties(module)

    def federate(self):
        every, optimizers, outer, rounds = self.team.group["every"], {}, None, 0
        while able := [member for member in self.members if member.plan]:
            if fraction := self.team.group.get("fraction"):
                drawn = random.Random(f"{self.experiment.seed}/{rounds}").sample(able, len(able))
                drawn = sorted(drawn, key=lambda member: member.rounds)[: max(1, round(fraction * len(self.members)))]
                able = [member for member in able if member in drawn]
            if not rounds:
                self.prepare(able)
            updates, iterations = [], 0
            for member in able:
                if member not in optimizers:
                    optimizers[member] = self.start_member(member, is_late=rounds > 0)
                start, last = member.rounds * every, member.plan[-1][0]
                iterations = max(iterations, min(start + every, last) - start)
                updates += self.train_round(member, optimizers[member], start + every)
            if updates:
                outer = outer or self.make_outer_optimizer()
                self.average(updates, outer)
            rounds += 1
            if self.advance(iterations):
                return

    def draw_rounds(self):
        group, count = self.team.group, self.experiment.phase["rounds"]
        able = [member for member in self.members if member.plan]
        lanes = {member: [rows for _, rows, _ in member.plan] for member in able}
        in_epoch = {member: len(lanes[member]) // (10 * count) for member in able}
        in_round = {member: group.get("every") or group["local_epochs"] * in_epoch[member] for member in able}
        turns, optimizers, outer = max(in_round.values()), {}, None
        self.turns = count * turns
        for number in range(count):
            chance = random.Random(f"{self.experiment.seed}/train/{self.team.name}/{number}")
            drawn = chance.sample(able, max(1, round(group.get("fraction", 1) * len(able))))
            drawn, updates = [member for member in able if member in drawn], []
            for member in drawn:
                participant = self.members.index(member)
                seed_with(f"{self.experiment.seed}/train/participant {participant}/round {member.rounds}")
                member.generator = torch.get_rng_state()
            if not number:
                self.prepare(drawn)
            for member in drawn:
                if member not in optimizers:
                    optimizers[member] = self.start_member(member, is_late=number > 0)
                batches = in_round[member]
                own_turns = [number * turns + math.ceil((place + 1) * turns / batches) for place in range(batches)]
                member.plan = [(turn, lanes[member].pop(0), True) for turn in own_turns]
                updates += self.train_round(member, optimizers[member], self.turns)
            outer = outer or self.make_outer_optimizer()
            self.average(updates, outer)
            self.iteration += turns
            if self.stopping.after(
                self.iteration, self.iteration // max(in_epoch.values()), self.module, self.validate
            ):
                return

    def start_member(self, member, is_late):
        """Returns its optimizer."""
        if is_late:
            with member.at_work():
                habits.before_training(self.team.habit, copy.deepcopy(self.module))
        member.module = copy.deepcopy(self.module)
        return self.make_optimizer(member.module)

    def train_round(self, member, optimizer, last_turn):
        module, due = member.module, [each for each in member.plan if each[0] <= last_turn]
        member.plan, member.rounds = member.plan[len(due) :], member.rounds + 1
        module.load_state_dict(self.module.state_dict())
        for turn, rows, _ in due:
            habits.before_step(self.team.habit, module, member.iteration)
            for number in range(self.team.model.get("epochs_per_batch", 1)):
                module.zero_grad()
                with member.at_work():
                    self.loss(module, rows, counts=not number).backward()
                self.add_penalties(module, anchor=self.module)
                self.step(module, optimizer, turn)
            member.iteration += 1
            self.consumed += 1
        if not due:
            return []
        weight, member.last_round = member.rows_held * (member.rounds - member.last_round), member.rounds
        return [(module, weight)]

    def make_outer_optimizer(self):
        settings = self.team.group.get("server_optimizer", {"lr": 1})
        return torch.optim.SGD(self.module.parameters(), lr=settings["lr"], momentum=settings.get("momentum", 0))

    def average(self, updates, outer):
        modules, weights = zip(*updates, strict=True)
        combine = combiner(self.experiment.group.get("aggregate", "mean"), modules, weights)
        for name, own in self.module.named_parameters():
            copies = [module.get_parameter(name) for module in modules]
            differences = [(own.data - each.data) * each.requires_grad for each in copies]
            own.grad = combine(differences) if any(each.requires_grad for each in copies) else None
        outer.step()
        for name, own in self.module.named_buffers():
            own.copy_(combine([module.get_buffer(name) for module in modules]))

    def advance(self, iterations):
        self.iteration += iterations
        epoch = self.consumed * self.experiment.phase["epochs"] // self.planned
        return self.stopping.after(self.iteration, epoch, self.module, self.validate)

    def forward(self, module, rows):
        norms = [part for part in module.modules() if isinstance(part, nn.BatchNorm1d)]
        with in_eval_mode(nn.ModuleList(norms if len(rows) == 1 else [])):
            return module(self.features[rows])

    def loss(self, module, rows, counts):
        loss = nn.functional.cross_entropy(self.forward(module, rows), self.labels[rows])
        if counts:
            self.stopping.losses.append((loss.item(), len(rows)))
        return loss

    def add_penalties(self, module, anchor=None):
        l1, l2, mu = self.team.model.get("l1"), self.team.model.get("l2"), self.team.group.get("proximal")
        for name, each in module.named_parameters():
            terms = [l1 * each.abs().sum()] if l1 else []
            terms += [l2 * each.square().sum()] if l2 else []
            terms += [mu / 2 * (each - anchor.get_parameter(name).detach()).square().sum()] if mu else []
            if terms and each.requires_grad:
                sum(terms).backward()

    def make_optimizer(self, module):
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[self.settings["type"]]
        keys = self.settings.keys() & {"lr", "momentum", "nesterov", "weight_decay", "eps"}
        return kind(module.parameters(), **{key: self.settings[key] for key in keys})

    def step(self, module, optimizer, turn):
        settings, left = self.settings, 1 - (turn - 1) / self.turns
        if "clip_range" in settings:
            nn.utils.clip_grad_value_(module.parameters(), settings["clip_range"][1])
        if "clip_norm" in settings:
            nn.utils.clip_grad_norm_(module.parameters(), settings["clip_norm"])
        share = {None: 1, "linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2}[settings.get("schedule")]
        optimizer.param_groups[0]["lr"] = settings["lr"] * share
        optimizer.step()

    def validate(self, module):
        return self.score(module, self.rows.validation)

    def score(self, module, rows):
        with torch.no_grad():
            outputs = copy.deepcopy(module).eval()(self.features[rows])
        accuracy = (outputs.argmax(dim=1) == self.labels[rows]).double().mean().item()
        return nn.functional.cross_entropy(outputs, self.labels[rows]).item(), accuracy


@contextlib.contextmanager
def in_eval_mode(module):
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    yield
    for part, mode in modes:
        part.training = mode


def train(team, experiment, dealt):
    """The outcome for each set of weights, by its name."""
    if count := experiment.group.get("participants"):  # They must do as if each were a member.
        team = replace(team, size=count)
        experiment = replace(experiment, streams=[{"source": "s0", "members": list(range(count))}])
    if team.strategy in ("alone", "ensemble"):
        streamed = sorted({number for stream in experiment.streams for number in stream["members"]})
        return {team.members[n]: Trainer(team, experiment, [n], team.members[n]).run() for n in streamed}
    numbers = [0] if team.strategy == "pipeline" else list(range(team.size))
    return {team.name: Trainer(team, experiment, numbers, team.name, dealt).run()}
