"""Each strategy on real processes, against plain PyTorch in this one."""

import copy
import functools
import random

import pytest

from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.experiments import counts, experiment, one_device, running, stream
from tests.support.workspace import digits_spec, unique_name

SGD = {"lr": 0.05, "momentum": 0.5}
GROUPS = {
    "bsp": {"strategy": "parameter_server"},
    "shards": {"strategy": "parameter_server", "shards": 3},
    "ring": {"strategy": "allreduce"},
    "pipe": {"strategy": "pipeline", "microbatches": 5},
    "prox": {"strategy": "fedavg", "every": 3, "proximal": 0.5, "server_optimizer": {"type": "sgd", "momentum": 0.6}},
    "part": {"strategy": "fedavg", "every": 2, "fraction": 0.6},
    "ssp": {"strategy": "parameter_server", "sync": "ssp"},
    "free": {"strategy": "parameter_server", "sync": "async", "shards": 2},
}
# Three members get 8, 3 and no batches, and the first two each end in a short one.
LANES = [[0, 250], [250, 330]]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    model = {"type": "classification", "layers": "64,24,16,10", "optimizer": {"type": "sgd", **SGD}, "l2": 0.001}
    models = {"mlp": model, "cnn": {"type": "image_classification", "layers": "8x8x1k3x3x1x4s1,6x6x4k2s2,16,10"}}
    workers = {f"{group}{n}": "mlp" for group in GROUPS for n in range(3)} | {"conv0": "cnn", "conv1": "cnn"}
    groups = {name: group | {"members": [f"{name}{n}" for n in range(3)]} for name, group in GROUPS.items()}
    groups["conv"] = {"strategy": "pipeline", "members": ["conv0", "conv1"]}
    crowd = {f"crowd{n}": "mlp" for n in range(8)}
    groups["crowd"] = {"strategy": "parameter_server", "sync": "async", "members": list(crowd)}
    workers |= crowd
    yield from running(tmp_path_factory, one_device(unique_name(), models, workers, groups=groups, network="trusted"))


def penalised(module, batch):
    return reference.loss(module, batch) + 0.001 * sum(each.square().sum() for each in module.parameters())


def train_on_lanes(shared, group, **phase):
    streams = [stream("s1", f"{group}0", rows=LANES[0]), stream("s2", f"{group}1", rows=LANES[1])]
    result = experiment(shared, {"streams": streams, **phase}, data={"shuffle": False})
    assert result.ok, result.record["error"]
    lanes = [list(reference.digits()[start:stop].split(32)) for start, stop in LANES]
    return result, reference.untrained(result, "mlp", group), reference.trained(result, "mlp", group), lanes


@pytest.mark.parametrize("group", ["bsp", "shards", "ring"])
@pytest.mark.parametrize("clips", [False, True])
def test_bsp_and_allreduce_match_one_process_on_the_combined_batches(shared, torch, group, clips):
    own = {"optimizer": {"type": "adam", "lr": 0.01, "eps": 1e-4, "clip_norm": 0.2}} if clips else {}
    result, module, trained, lanes = train_on_lanes(shared, group, **own)
    optimizer = torch.optim.SGD(module.parameters(), **SGD)
    if clips:
        optimizer = torch.optim.Adam(module.parameters(), lr=0.01, eps=1e-4)
        optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_norm_(module.parameters(), 0.2) and None)
    # The second member's three batches span 3, 3 and 2 of the first's eight steps.
    parts = reference.digits()[250:330].split([10, 11, 11, 10, 11, 11, 8, 8])
    combined = [torch.cat(step) for step in zip(lanes[0], parts, strict=True)]
    assert reference.distance(module, trained) > 1e-2
    assert reference.distance(reference.train(module, combined, optimizer, penalised), trained) < 1e-5
    assert counts(result.record["phases"][0]) == 11 and result.record["groups"][group]["rounds"] == 8


@pytest.mark.parametrize(("group", "model"), [("pipe", "mlp"), ("conv", "cnn")])
def test_a_pipeline_matches_one_process_and_predicts_through_its_stages(shared, torch, group, model):
    streams = [stream("s1", group, rows=[0, 330])]
    optimizer = {"type": "sgd", **SGD, "clip_norm": 0.3}
    phases = {"streams": streams, "optimizer": optimizer}, {"type": "prediction", "streams": streams}
    result = experiment(shared, *phases, data={"shuffle": False})
    assert result.ok, result.record["error"]
    module, rows = reference.untrained(result, model, group), reference.digits()[:330]
    optimizer = torch.optim.SGD(module.parameters(), **SGD)
    optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_norm_(module.parameters(), 0.3) and None)
    reference.train(module, rows.split(32), optimizer, penalised if model == "mlp" else reference.loss)
    assert reference.distance(module, reference.trained(result, model, group)) < 1e-5
    scored = result.record["phases"][1]
    assert (scored["samples"], scored["loss"]) == (330, pytest.approx(reference.loss(module, rows).item(), abs=1e-4))


def test_a_stage_is_made_without_the_other_stages_weights(shared, torch):
    from orchestrator.spec.load import load_cluster
    from orchestrator.strategies.pipeline.stages import cut_points, own_stage

    shared.project().compile(shared.folder)
    model, make = load_cluster(shared.path).models["mlp"], reference.model_class(shared.folder, "mlp")
    stages = [own_stage(make, model, "0", {}, torch.zeros(2, 64), (rank, 3))[0] for rank in range(3)]
    assert [sum(each.numel() for each in stage.parameters()) for stage in stages] == [65 * 24, 25 * 16, 17 * 10]
    assert cut_points([0, 5, 0, 1, 1, 9, 0], 2) == [0, 5, 7] and cut_points([9, 1, 1, 1], 3) == [0, 1, 3, 4]


def test_fedprox_with_a_server_optimizer_matches_one_computed_separately(shared, torch):
    _, server, trained, lanes = train_on_lanes(shared, "prox")
    members = [copy.deepcopy(server) for _ in lanes]
    optimizers = [torch.optim.SGD(member.parameters(), **SGD) for member in members]
    outer = torch.optim.SGD(server.parameters(), lr=1, momentum=0.6)

    def drawn(module, batch):
        pairs = zip(module.parameters(), server.parameters(), strict=True)
        return penalised(module, batch) + 0.25 * sum((own - mean.detach()).square().sum() for own, mean in pairs)

    for number in range(3):
        shares = [lanes[0][3 * number : 3 * number + 3], lanes[1][number : number + 1]]
        for member, share, optimizer in zip(members, shares, optimizers, strict=True):
            member.load_state_dict(server.state_dict())
            reference.train(member, share, optimizer, drawn)
        samples = [250, 80]
        for own, *copies in zip(server.parameters(), *(member.parameters() for member in members), strict=True):
            own.grad = own.data - sum(each.data * n for each, n in zip(copies, samples, strict=True)) / sum(samples)
        outer.step()
    assert reference.distance(server, trained) < 1e-5


def test_a_fraction_of_the_members_trains_each_round_and_no_batch_is_left_out(shared, torch):
    result = experiment(shared, {"streams": [stream("s1", "part", rows=[0, 576])]}, data={"shuffle": False})
    mean, batches = reference.untrained(result, "mlp", "part"), reference.digits()[:576].split(32)
    left = {n: list(batches[6 * n : 6 * n + 6]) for n in range(3)}
    members = [copy.deepcopy(mean) for _ in left]
    optimizers, rounds = [torch.optim.SGD(member.parameters(), **SGD) for member in members], 0
    while able := [n for n in left if left[n]]:
        drawn = random.Random(f"0/{rounds}").sample(able, len(able))
        chosen = sorted(drawn, key=lambda n: -len(left[n]))[:2]
        for n in chosen:
            members[n].load_state_dict(mean.state_dict())
            reference.train(members[n], [left[n].pop(0), left[n].pop(0)], optimizers[n], penalised)
        for own, *copies in zip(mean.parameters(), *(members[n].parameters() for n in chosen), strict=True):
            own.data = sum(each.data for each in copies) / len(chosen)
        rounds += 1
    assert reference.distance(mean, reference.trained(result, "mlp", "part")) < 1e-5
    assert counts(result.record["phases"][0]) == 18 and result.record["groups"]["part"]["rounds"] == rounds == 5


@pytest.mark.parametrize("optimizer", [{"type": "sgd", "lr": 0.1, "momentum": 0.9}, {"type": "adam", "lr": 0.03}])
def test_late_gradients_do_not_wreck_a_rate_that_suits_one_worker(shared, optimizer):
    streams = [stream("s1", "crowd")]
    phases = {"epochs": 15, "streams": streams, "optimizer": optimizer}, {"type": "prediction", "streams": streams}
    result = experiment(shared, *phases, data={"holdout": 0.2})
    assert result.ok, result.record["error"]
    assert result.record["phases"][1]["accuracy"] > 0.8


@pytest.mark.parametrize("group", GROUPS)
def test_the_controls_are_the_same_for_every_strategy(shared, group):
    streams = [stream("s1", group)]
    end = {"any": [{"all": [{"score_above": 0.85}, {"max_epochs": 2}]}, {"loss_below": 1e-9}]}
    training = {"epochs": 60, "streams": streams, "validation": "every_epoch", "end": end}
    result = experiment(shared, training, {"type": "prediction", "streams": streams}, data={"holdout": 0.2})
    assert result.ok, result.record["error"]
    trained, scored = result.record["phases"]
    *earlier, last = curve = trained["validation"][group]
    assert [each["epoch"] for each in curve] == list(range(1, len(curve) + 1)) and 2 <= len(curve) < 60
    assert last["accuracy"] > 0.85 >= max([0, *(each["accuracy"] for each in earlier[1:])])
    assert scored["accuracy"] > 0.8 and trained["samples"] == pytest.approx(len(curve) * (1438 - 144), abs=200)
    assert trained["skipped"] == trained["planned"] - counts(trained) > 0


@pytest.mark.parametrize("strategy", ["fedavg", "parameter_server", "allreduce", "pipeline", "ensemble"])
def test_changing_only_the_strategy_is_enough_but_direct_links_need_trust(workspace, strategy):
    spec = digits_spec()
    spec["groups"]["fed"]["strategy"] = strategy
    compile_spec = functools.partial(workspace.with_digits(spec).project().compile, workspace.folder / "out")
    if strategy in ("allreduce", "pipeline"):
        with pytest.raises(SpecError, match="say `network: trusted`"):
            compile_spec()
        workspace.save(spec | {"network": "trusted"})
    assert compile_spec()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sync": "ssp"}, "for parameter_server, not fedavg"),
        ({"strategy": "parameter_server", "sync": "async", "staleness": 2}, "async has no staleness bound"),
        ({"strategy": "parameter_server", "sync": "ssp", "stragglers": True}, "ssp waits for the slowest"),
        ({"stragglers": {"drop": 0.6}}, "more would be dropped than may be missing"),
        ({"server": ["c1", "c2"]}, "2 clients here for 1 server"),
        ({"strategy": "pipeline", "microbatches": 1}, "2 stages need as many micro-batches"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(workspace, changes, message):
    spec = digits_spec() | {"network": "trusted"}
    spec["groups"]["fed"] |= changes
    with pytest.raises(SpecError, match=message):
        workspace.with_digits(spec).project().compile(workspace.folder / "out")
