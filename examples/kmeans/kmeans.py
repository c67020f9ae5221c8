"""Lloyd's k-means. A shared matrix holds each cluster's sum and count, and each task keeps its share up to date."""

import itertools

import torch

from orchestrator.runtime.task import Task

SEED_WEIGHT = 1e-3  # keeps a cluster that loses all its rows where it was seeded


class KMeans(Task):
    def train(self, context):
        k, totals = context.config["clusters"], None
        for batches in context.epochs():
            first = next(batches)
            if totals is None:
                context.create("totals", SEED_WEIGHT * with_ones(first.features[:k]))
            totals = context.pull("totals")
            own = torch.zeros_like(totals)
            for batch in itertools.chain([first], batches):
                distances, nearest = assign(batch.features, totals)
                own.index_add_(0, nearest, with_ones(batch.features))
                context.report_loss(distances.square().mean(), len(nearest))
            context.push("totals", own - context.state.get("own", 0))
            context.state["own"] = own
            context.add_counter("passes")
            context.advance()

    def predict(self, batch):
        distances, _ = assign(batch.features, self.context.pull("totals"))
        self.context.add_counter("inertia", distances.square().sum())


def with_ones(rows):
    return torch.nn.functional.pad(rows, (0, 1), value=1)


def assign(rows, totals):
    return torch.cdist(rows, totals[:, :-1] / totals[:, -1:]).min(dim=1)
