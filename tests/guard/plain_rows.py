"""Which rows go into which batch, written from docs/data.md. It imports nothing of the product's."""

import math
import random

import numpy as np


def generator(seed, purpose):
    return np.random.RandomState([0, seed, purpose % 2**32])


class Rows:
    def __init__(self, experiment, sets_aside, keeps_shares, dealt):
        """`dealt` is the run's own word on who got which shards. All other shares are worked out here."""
        self.experiment, self.keeps_shares = experiment, keeps_shares
        total, streams = len(experiment.table), experiment.streams
        mixed, training = generator(experiment.seed, 0).permutation(total), total - round(total * 0.2)
        self.test = mixed[training:]
        even = [(training * n // len(streams), training * (n + 1) // len(streams)) for n in range(len(streams))]
        ranges = [stream.get("rows", share) for stream, share in zip(streams, even, strict=True)]
        self.validation = self.test
        aside = []
        if sets_aside:
            candidates = np.sort(np.concatenate([mixed[start:stop] for start, stop in ranges]))
            chosen = generator(experiment.seed, -2).permutation(len(candidates))[: max(1, round(len(candidates) / 10))]
            aside = self.validation = np.sort(candidates[chosen])
        if dealt:
            assert sorted(row for share in dealt for row in share) == sorted({*mixed[:training]} - {*aside})
            self.shares = [[np.array(share) for share in dealt]]
        elif experiment.split:
            self.shares = self.skewed(mixed[:training][~np.isin(mixed[:training], aside)])
        elif keeps_shares and "rounds" in experiment.phase and len(streams) > 1 and "rows" not in streams[0]:
            as_one = {"source": "any", "members": streams}  # Paired streams get the shares that one stream would.
            self.shares = [[share] for share in self.even(as_one, mixed[:training], 0, aside)]
        else:
            self.shares = [
                self.even(stream, mixed[start:stop], start, aside)
                for stream, (start, stop) in zip(streams, ranges, strict=True)
            ]
        self.training = np.concatenate([share for shares in self.shares for share in shares])

    def even(self, stream, rows, start, aside):
        rows = rows[~np.isin(rows, aside)]
        rows = (
            rows[generator(self.experiment.seed, start + 1).permutation(len(rows))]
            if self.experiment.shuffle
            else np.sort(rows)
        )
        count = self.share_count(stream)
        return [rows[len(rows) * n // count : len(rows) * (n + 1) // count] for n in range(count)]

    def skewed(self, rows):
        experiment, chance = self.experiment, generator(self.experiment.seed, -1)
        parts, labels = sum(map(self.share_count, experiment.streams)), experiment.table[rows, -1].astype(int)
        concentrations = [experiment.split["dirichlet"]] * parts
        while True:
            owners = np.empty(len(rows), int)
            for label, proportions in enumerate(chance.dirichlet(concentrations, labels.max() + 1)):
                ends = np.rint(proportions.cumsum() * (labels == label).sum())
                owners[labels == label] = np.searchsorted(ends, np.arange((labels == label).sum()), side="right")
            if len(set(owners)) == parts:
                break
        shares = iter(rows[owners == n] if experiment.shuffle else np.sort(rows[owners == n]) for n in range(parts))
        return [[next(shares) for _ in range(self.share_count(stream))] for stream in experiment.streams]

    def share_count(self, stream):
        return len(stream["members"]) if self.keeps_shares and stream["source"] != "cast" else 1

    def held_by(self, member):
        found = []
        for stream, shares in zip(self.experiment.streams, self.shares, strict=True):
            if member in stream["members"]:
                found.append(shares[stream["members"].index(member) if len(shares) > 1 else 0])
        return np.concatenate(found) if found else np.array([], int)

    def batches(self, member, takes_all):
        """Through all epochs, with those of several sources evenly mixed."""
        placed = []
        for stream, shares in zip(self.experiment.streams, self.shares, strict=True):
            if member in stream["members"]:
                lane = self.lane(stream, shares, stream["members"].index(member), takes_all)
                placed += [((n + 1) / len(lane), stream["source"], batch) for n, batch in enumerate(lane)]
        return [batch for _, _, batch in sorted(placed, key=lambda each: each[:2])]

    def lane(self, stream, shares, place, takes_all):
        experiment, own = self.experiment, place if len(shares) > 1 else 0
        rows, first, batches = shares[own], sum(map(len, shares[:own])), []
        is_participant = "rounds" in experiment.phase and len(shares) == len(stream["members"])
        for epoch in range(experiment.phase.get("epochs") or 10 * experiment.phase["rounds"]):
            order = list(range(len(rows)))
            if experiment.shuffle and is_participant:
                random.Random(f"{experiment.seed}/train/participant {stream['members'][place]}/{epoch}").shuffle(order)
            elif experiment.shuffle:
                random.Random(f"{experiment.seed}/train/{stream['source']}/{epoch}/{first}").shuffle(order)
            size = experiment.batch_size
            batches += [rows[order[n * size : (n + 1) * size]] for n in range(math.ceil(len(rows) / size))]
        is_dealt = len(shares) == 1 and stream["source"] != "cast" and not takes_all
        return batches[place :: len(stream["members"])] if is_dealt else batches


def spread(batches, turns, least_rows=None):
    """Each batch, or part of one, with its turn and whether it finishes its batch."""
    placed = []
    for number, batch in enumerate(batches):
        start, end = (math.ceil(count * turns / len(batches)) for count in (number, number + 1))
        parts = max(1, min(end - start, len(batch) // least_rows)) if least_rows else 1
        for part in range(parts):
            rows = batch[part * len(batch) // parts : (part + 1) * len(batch) // parts]
            turn = start + math.ceil((part + 1) * (end - start) / parts)
            placed.append((turn if placed else 1, rows, part == parts - 1))
    return placed
