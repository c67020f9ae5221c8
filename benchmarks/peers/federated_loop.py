"""FedAvg as one plain PyTorch loop. Prints its rounds per second and its accuracy.

With `partition`, a run's file of who got which rows, it repeats that run: the same shares, first weights, draws and
order of batches, as docs/populations.md gives them. On shards, other draws alone move the accuracy by several points.
"""

import copy
import hashlib
import random
from collections import Counter

import numpy as np
import torch
from federated_job import JOB, Stopwatch, make_model, table, train_one_pass

features, labels = table("train")
if JOB.partition:
    owners, rows = np.loadtxt(JOB.partition, int, delimiter=",", skiprows=1, usecols=(0, 1), unpack=True)
    shares = [rows[owners == number] for number in range(JOB.participants)]
else:
    shares = np.split(np.arange(len(labels)), JOB.participants)

torch.manual_seed(int.from_bytes(hashlib.sha256(f"{JOB.seed}/fed".encode()).digest()[:4], "big"))
model, passes, stopwatch = make_model(), Counter(), Stopwatch()
local = copy.deepcopy(model)
for finished in range(JOB.rounds):
    drawn = random.Random(f"{JOB.seed}/train/fed/{finished}").sample(range(JOB.participants), JOB.cohort)
    total = sum(len(shares[number]) for number in drawn)
    mean = {name: torch.zeros_like(value) for name, value in model.state_dict().items()}
    for number in drawn:
        order = shares[number].tolist()
        random.Random(f"{JOB.seed}/train/participant {number}/{passes[number]}").shuffle(order)
        passes[number] += 1
        local.load_state_dict(model.state_dict())
        train_one_pass(local, features[order], labels[order])
        for name, value in local.state_dict().items():
            mean[name].add_(value, alpha=len(order) / total)
    model.load_state_dict(mean)
    stopwatch.end_round()
stopwatch.report(model)
