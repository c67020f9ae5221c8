"""Plain PyTorch in one process, to check the cluster against. Runs in a device's environment: see `run_reference`."""

import hashlib
import json
import runpy
import sys

import numpy as np
import torch
from safetensors.torch import load_file

folder, data, job = sys.argv[1], np.loadtxt(sys.argv[2], delimiter=",", dtype="f4"), json.loads(sys.argv[3])
Model = runpy.run_path(f"{folder}/models/mlp.py")["Model"]
trained = Model()
trained.load_state_dict(load_file(f"{folder}/weights/{job['weights']}.safetensors"))
rows = torch.from_numpy(data)
answer = {"accuracy": (trained.classify(trained(rows[:, :-1])) == rows[:, -1]).float().mean().item()}


def new_member():
    torch.manual_seed(int.from_bytes(hashlib.sha256(f"0/{job['weights']}".encode()).digest()[:4], "big"))
    model = Model()
    model.scale.load_state_dict(trained.scale.state_dict())
    return model, getattr(torch.optim, job["optimizer"])(model.parameters(), **job["options"])


if "lanes" in job:
    lanes = [list(rows[start:stop].split(job["batch_size"])) for start, stop in job["lanes"]]
    members = [new_member() for _ in lanes]
    for first in range(0, max(map(len, lanes)), job["every"]):
        shares = [lane[first : first + job["every"]] for lane in lanes]
        for (model, optimizer), share in zip(members, shares, strict=True):
            for batch in share:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1].long()).backward()
                optimizer.step()
        samples = [sum(map(len, share)) for share in shares]
        for copies in zip(*(model.parameters() for model, _ in members), strict=True):
            mean = sum(copy.data * count for copy, count in zip(copies, samples, strict=True)) / sum(samples)
            for copy in copies:
                copy.data.copy_(mean)
    pairs = zip(members[0][0].parameters(), trained.parameters(), strict=True)
    answer["difference"] = max((ours - theirs).abs().max().item() for ours, theirs in pairs)
print(json.dumps(answer))
