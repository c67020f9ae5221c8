"""Prints the rounds per second of Flower's simulation, with one of Ray's actors for each core."""

import torch
from federated_job import JOB, Stopwatch, make_model, share, train_one_pass
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client, server = ClientApp(), ServerApp()


@client.train()
def train(message, context):
    model = make_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    features, labels = share(context.node_config["partition-id"])
    train_one_pass(model, features, labels)
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def lead(grid, context):
    def note(replies, weighted_by):
        assert len(replies) == JOB.cohort
        stopwatch.end_round()
        return MetricRecord()

    torch.manual_seed(0)
    model, stopwatch = make_model(), Stopwatch()
    strategy = FedAvg(
        fraction_train=JOB.cohort / JOB.participants,
        fraction_evaluate=0,
        min_train_nodes=JOB.cohort,
        min_available_nodes=JOB.participants,
        train_metrics_aggr_fn=note,
    )
    result = strategy.start(grid, ArrayRecord(model.state_dict()), JOB.rounds)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    stopwatch.report(model)


backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"num_cpus": JOB.cores}}
run_simulation(server, client, JOB.participants, backend_config=backend)
