"""FedAvg with a model and an optimizer for each participant, by docs/populations.md. It needs the `torch` fixture."""

import copy
import hashlib
import itertools
import math
import random

import torch


class PlainParticipant:
    def __init__(self, seed, rows, module, optimizer, batch_size):
        self.seed, self.rows, self.module, self.optimizer = seed, rows, module, optimizer
        self.in_pass = math.ceil(len(rows) / batch_size)
        self.rounds = 0
        self.batches = self._batches(batch_size)

    def _batches(self, size):
        for own_pass in itertools.count():
            order = list(range(len(self.rows)))
            random.Random(f"{self.seed}/{own_pass}").shuffle(order)
            yield from self.rows[order].split(size)

    def train(self, start, rates, proximal):
        """Returns the loss of each batch, with its rows."""
        self.module.load_state_dict(start.state_dict())
        digest = hashlib.sha256(f"{self.seed}/round {self.rounds}".encode()).digest()
        torch.manual_seed(int.from_bytes(digest[:4], "big"))
        self.rounds += 1
        losses = []
        for rate in rates:
            batch = next(self.batches)
            for layer in self.module.modules():  # One row has no variance.
                layer.training = len(batch) > 1 or not isinstance(layer, torch.nn.BatchNorm1d)
            loss = torch.nn.functional.cross_entropy(self.module.body(batch[:, :-1]), batch[:, -1].long())
            pairs = zip(self.module.parameters(), start.parameters(), strict=True)
            pull = sum((own - anchor.detach()).square().sum() for own, anchor in pairs)
            self.optimizer.zero_grad()
            (loss + proximal / 2 * pull).backward()
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
            losses.append((loss.item(), len(batch)))
        return losses


class PlainFederation:
    """For the group `fed` in the phase `p0`. `group` has its keys as in a spec."""

    def __init__(self, module, shares, make_optimizer, group, seed, batch_size):
        self.module, self._group, self._seed = module, group, seed
        self.participants = []
        for number, rows in enumerate(shares):
            own = copy.deepcopy(module)
            optimizer = make_optimizer(own.parameters())
            self.participants.append(
                PlainParticipant(f"{seed}/p0/participant {number}", rows, own, optimizer, batch_size)
            )
        self._lr = optimizer.defaults["lr"]
        outer = group.get("server_optimizer", {})
        self._outer = torch.optim.SGD(module.parameters(), lr=outer.get("lr", 1), momentum=outer.get("momentum", 0))
        self.draws, self.losses = [], []  # of each round

    def run(self, rounds, decay=lambda done: 1):
        """`decay` gives the rate's factor for the share of the phase that is done."""
        count, turns = len(self.participants), max(map(self._in_round, self.participants))
        for number in range(rounds):
            chance = random.Random(f"{self._seed}/p0/fed/{number}")
            self.draws.append(
                sorted(chance.sample(range(count), max(1, round(self._group.get("fraction", 1) * count))))
            )
            drawn = [self.participants[each] for each in self.draws[-1]]
            self.losses.append([])
            for each in drawn:
                batches = self._in_round(each)
                done = [number * turns + math.ceil(turns * (place + 1) / batches) - 1 for place in range(batches)]
                rates = [self._lr * decay(turn / (rounds * turns)) for turn in done]
                self.losses[-1] += each.train(self.module, rates, self._group.get("proximal", 0))
            self._average(drawn)
        return self

    def _in_round(self, participant):
        return self._group.get("every") or self._group.get("local_epochs", 1) * participant.in_pass

    def _average(self, drawn):
        def mean(name):
            total = sum(each.module.state_dict()[name].double() * len(each.rows) for each in drawn)
            return total / sum(len(each.rows) for each in drawn)

        for name, parameter in self.module.named_parameters():
            parameter.grad = (parameter.detach() - mean(name)).float()
        self._outer.step()
        for name, buffer in self.module.named_buffers():
            buffer.copy_(mean(name) if buffer.is_floating_point() else mean(name).round())
