"""Prints the steps per second of one plain PyTorch loop, or under torchrun of DDP."""

import itertools
import os
import sys
import time

import torch
from models import make, step

name, steps = sys.argv[1], int(sys.argv[2])
model, *data = make(name)
is_ddp = "RANK" in os.environ
if is_ddp:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
optimizer = torch.optim.Adam(model.parameters(), fused=is_ddp or None)
batches = itertools.cycle(zip(*data, strict=True))
first = [step(model, optimizer, *next(batches)) for _ in range(10)]
start = time.perf_counter()
losses = [step(model, optimizer, *next(batches)) for _ in range(steps)]
rate = steps / (time.perf_counter() - start)
assert sum(losses[-10:]) < sum(first)
if os.environ.get("RANK", "0") == "0":
    print(rate, flush=True)
if is_ddp:
    torch.distributed.barrier()
    os._exit(0)  # Gloo can abort in an orderly exit
