"""Prints pfl's rounds per second: in one process, or under torchrun in several."""

import os

import torch
from federated_job import BATCH, JOB, Stopwatch, make_model, share
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = make_model()

    def loss(self, features, labels):
        return torch.nn.functional.cross_entropy(self.layers(features), labels)

    def metrics(self, features, labels):
        return {"loss": Weighted(self.loss(features, labels).item(), 1)}


class Timing(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        stopwatch.end_round()
        return False, Metrics()


torch.manual_seed(0)
network, stopwatch = Network(), Stopwatch()
users = [Dataset(share(number)) for number in range(JOB.participants)]
population = FederatedDataset(users.__getitem__, get_user_sampler("minimize_reuse", list(range(JOB.participants))))
FederatedAveraging().run(
    # It evaluates in the first round alone, which is not timed.
    NNAlgorithmParams(JOB.rounds, evaluation_frequency=JOB.rounds, train_cohort_size=JOB.cohort, val_cohort_size=None),
    SimulatedBackend(population, None, postprocessors=[WeightByDatapoints()]),
    PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1)),
    NNTrainHyperParams(local_num_epochs=1, local_learning_rate=JOB.lr, local_batch_size=BATCH),
    NNEvalHyperParams(local_batch_size=None),
    callbacks=[Timing()],
    send_metrics_to_platform=False,
)
if os.environ.get("RANK", "0") == "0":
    stopwatch.report(network.layers)
if "RANK" in os.environ:
    torch.distributed.barrier()
    os._exit(0)  # Gloo can abort in an orderly exit
