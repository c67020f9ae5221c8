"""Prints Flower's rounds per second, on its direct gRPC server: its deployment runtime polls, and is far slower."""

import itertools
import multiprocessing
import socket
import sys
import time

import flwr
import torch
from models import make, step

MEMBERS, name, rounds, ends = 4, sys.argv[1], int(sys.argv[2]), []


class Member(flwr.client.NumPyClient):
    def __init__(self):
        self.model, *data = make(name)
        self.batches = itertools.cycle(zip(*data, strict=True))
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)

    def get_parameters(self, config):
        return [each.detach().numpy() for each in self.model.parameters()]

    def fit(self, parameters, config):
        for own, given in zip(self.model.parameters(), parameters, strict=True):
            own.data.copy_(torch.from_numpy(given))
        return self.get_parameters(config), 50, {"loss": step(self.model, self.optimizer, *next(self.batches))}


def join(address):
    time.sleep(1)
    flwr.client.start_client(server_address=address, client=Member().to_client(), insecure=True)


def note(results):
    assert len(results) == MEMBERS
    ends.append(time.perf_counter())
    return {}


with socket.create_server(("127.0.0.1", 0)) as spare:
    address = f"127.0.0.1:{spare.getsockname()[1]}"
for _ in range(MEMBERS):
    multiprocessing.get_context("fork").Process(target=join, args=(address,), daemon=True).start()
strategy = flwr.server.strategy.FedAvg(
    fraction_evaluate=0, min_fit_clients=MEMBERS, min_available_clients=MEMBERS, fit_metrics_aggregation_fn=note
)
flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(rounds + 1), strategy=strategy)
print(rounds / (ends[-1] - ends[0]))
