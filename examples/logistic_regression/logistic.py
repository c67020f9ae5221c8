"""Logistic regression by hand, from raw lines: is a handwritten digit 5 or more?"""

import torch

from orchestrator.runtime.task import Task


class LogisticRegression(Task):
    def parse(self, record):
        *pixels, digit = map(float, record.split(","))
        return [1.0, *(pixel / 16 for pixel in pixels)], int(digit >= 5)

    def train(self, context):
        context.create("w", torch.zeros(context.config["features"] + 1))
        for features, labels in context.reader:
            logits = features @ context.pull("w")
            gradient = features.T @ (logits.sigmoid() - labels) / len(labels)
            context.push("w", -context.config["lr"] * gradient / context.count)
            context.report_loss(
                torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.float()), len(labels)
            )
            context.add_counter("rows", len(labels))
            context.advance()

    def predict(self, batch):
        return (batch.features @ self.context.pull("w") > 0).long()
