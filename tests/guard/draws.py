"""Seeded draws of teams and of experiments for them."""

import random
from dataclasses import dataclass, field

import numpy as np

STRATEGIES = ("alone", "fedavg", "fedavg", "bsp", "allreduce", "pipeline", "ensemble", "ssp", "async")
# The others use fedavg, in phases that have `rounds`. "dense" has a model whose participants can train side by side.
TEAMS = (*STRATEGIES, "rounds", "rounds", "participants", "participants", "dense")
LAYERS = ("plain", "rebinds", "spare", "frozen", "lazy", "late", "wide", "norm", "resting_norm", "dropout", "tied")
# A pipeline's micro-batches are batches of their own to these layers, and its stages cannot share a parameter.
NOT_IN_PIPELINES = ("spare", "norm", "dropout", "tied")
TASKS = ("unfreezes", "partial_zero_grad", "clamps", "adds_parameter", "same", "scales", "reads_epochs")


@dataclass
class Team:
    name: str
    strategy: str
    size: int
    layers: list | None  # of the user's own module; None for a generated one
    is_double: bool
    habit: str | None  # of its task
    model: dict  # more keys of its model
    group: dict = field(default_factory=dict)

    @property
    def members(self):
        return [f"{self.name}_{number}" for number in range(self.size)]


@dataclass
class Experiment:
    seed: int
    table: np.ndarray = field(repr=False)
    batch_size: int
    shuffle: bool
    streams: list  # each with its source, the numbers of its members and perhaps its rows
    split: dict | None
    phase: dict  # epochs, optimizer and triggers
    resumes: bool
    group: dict = field(default_factory=dict)  # more keys of its team's group


def draw_team(name, strategy, chance):
    size = {"alone": 1, "pipeline": 2, "ensemble": 2}.get(strategy, chance.choice([2, 3]))
    allowed = [each for each in LAYERS if strategy != "pipeline" or each not in NOT_IN_PIPELINES]
    layers = chance.sample(allowed, chance.choice([1, 2, 3])) if chance.random() < 0.7 else None
    habits = ["same", "scales", "reads_epochs"] if strategy == "pipeline" else list(TASKS)
    if layers is None and "adds_parameter" in habits:
        habits.remove("adds_parameter")
    if strategy in ("alone", "fedavg", "ensemble"):
        habits += ["own_optimizer"] * 2
    habit = chance.choice(habits) if chance.random() < 0.6 else None
    model = chance.choice([{}, {}, {"l2": 0.01}, {"l1": 0.002}, {"epochs_per_batch": 2}])
    if habit == "own_optimizer" and ("epochs_per_batch" in model or {"lazy", "late", "spare"} & set(layers or ())):
        habit = "same"
    is_double = bool(layers) and "wide" not in layers and chance.random() < 0.2
    team = Team(name, strategy, size, layers, is_double, habit, model)
    if strategy == "fedavg":
        team.group["every"] = chance.choice([1, 2, 3, 10])
        extras = {"fraction": 0.6, "proximal": 0.5, "server_optimizer": {"type": "sgd", "lr": 0.8, "momentum": 0.5}}
        team.group |= {key: value for key, value in extras.items() if chance.random() < 0.35}
    if strategy in ("bsp", "ssp", "async"):
        team.group |= {"sync": strategy, "shards": chance.choice([1, 2])}
    return team


def draw_experiment(team, chance):
    rows, seed = chance.choice([41, 67, 101, 161, 240]), chance.randrange(1000)
    generator = np.random.default_rng(seed)
    labels = np.sort(np.resize([0, 1, 2, 2], rows))
    features = generator.normal(size=(rows, 5)) + np.eye(3, 5)[labels] * 1.5
    streams, split = _draw_streams(team, rows - round(rows * 0.2), chance)
    phase = {"epochs": chance.choice([1, 2, 3, 6])} | _draw_controls(chance)
    if team.habit != "own_optimizer":
        phase["optimizer"] = _draw_optimizer(chance)
    # What a task draws in its set-up moves the generators again on a resume, as the docs say.
    can_resume = not (team.habit == "adds_parameter" and "dropout" in team.layers)
    return Experiment(
        seed=seed,
        table=np.column_stack([features, labels]).astype("f4"),
        batch_size=chance.choice([4, 8, 16, 32, 300]),
        shuffle=chance.random() < 0.75,
        streams=streams,
        split=split,
        phase=phase,
        resumes=can_resume and "checkpoint" in phase and chance.random() < 0.7,
    )


def _draw_streams(team, rows, chance):
    everyone = list(range(team.size))
    if team.strategy in ("ssp", "async"):  # with more members at work, timing would decide
        return [{"source": "s0", "members": [chance.choice(everyone)]}], None
    if team.strategy in ("alone", "pipeline"):
        sources = ["s0", "s1"][: chance.choice([1, 2])]
        return [{"source": source, "members": everyone} for source in sources], None
    kind = chance.choice(["shared", "casting", "paired", "dirichlet", "dirichlet", "rows", "rows"])
    if kind in ("shared", "casting"):
        split = {"dirichlet": 0.5} if kind == "shared" and team.strategy == "fedavg" and chance.random() < 0.5 else None
        return [{"source": "cast" if kind == "casting" else "s0", "members": everyone}], split
    streams = [{"source": f"s{number}", "members": [number]} for number in everyone]
    if kind != "rows":
        return streams, {"dirichlet": chance.choice([0.1, 0.5])} if kind == "dirichlet" else None
    cuts = [0, *sorted(chance.sample(range(3, rows - 3, 3), team.size - 1)), rows]
    streams = [stream | {"rows": cuts[number : number + 2]} for number, stream in enumerate(streams)]
    return streams[: 2 if team.size == 3 and chance.random() < 0.5 else None], None


def _draw_optimizer(chance):
    optimizer = chance.choice(
        [
            {"type": "sgd", "lr": 0.1},
            {"type": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": chance.random() < 0.5, "weight_decay": 0.02},
            # With the usual epsilon, Adam would blow up the rounding in gradients that should be 0.
            {"type": "adam", "lr": 0.02, "eps": 1e-3, "weight_decay": chance.choice([0, 0.02])},
            {"type": "adamw", "lr": 0.02, "eps": 1e-3, "weight_decay": 0.1},
        ]
    )
    extras = {"clip_norm": 0.4, "clip_range": [-0.1, 0.1], "schedule": chance.choice(["cosine", "linear"])}
    return optimizer | {key: value for key, value in extras.items() if chance.random() < 0.25}


def _draw_controls(chance):
    ends = [
        {"max_iterations": chance.randint(1, 20)},
        {"max_epochs": chance.randint(1, 3)},
        {"loss_below": chance.uniform(0.6, 1.0)},
        {"no_improvement": chance.randint(1, 2)},
        {"score_above": chance.uniform(0.4, 0.9)},
    ]
    periods = [{"every_epochs": 1}, {"every_epochs": 2}, {"every_iterations": chance.randint(1, 7)}]
    combined = {chance.choice(["any", "all"]): chance.sample(ends, 2)}
    choices = {
        "end": [None, *ends, combined, combined],
        "validation": [None, None, *periods],
        "checkpoint": [None, *periods, periods[-1], {"loss_below": 1.0}],
    }
    drawn = {key: chance.choice(options) for key, options in choices.items()}
    return {key: trigger for key, trigger in drawn.items() if trigger}


def draw_cluster(number, experiments):
    """A team of each strategy, with so many experiments for each."""
    chance = random.Random(number)
    teams = [draw_team(f"t{index}", strategy, chance) for index, strategy in enumerate(STRATEGIES)]
    drawn = [(team, [draw_experiment(team, chance) for _ in range(experiments)]) for team in teams]
    return drawn + [_draw_rounds(f"t{n}", TEAMS[n], experiments, chance) for n in range(len(teams), len(TEAMS))]


def _draw_rounds(name, kind, experiments, chance):
    team = draw_team(name, "fedavg", chance)
    if kind == "dense":
        team.layers, team.is_double, team.habit, team.model = None, False, None, {}
    if chance.random() < 0.6:
        team.group["local_epochs"] = min(team.group.pop("every"), 2)
    drawn = [draw_experiment(team, chance) for _ in range(experiments)]
    for experiment in drawn:
        experiment.phase["rounds"] = experiment.phase.pop("epochs") + 1
        if chance.random() < 0.5:
            experiment.phase["checkpoint"] = {"every_rounds": chance.choice([1, 2])}
            experiment.resumes = not (team.habit == "adds_parameter" and "dropout" in team.layers)
        if kind != "rounds":
            _draw_population(team, experiment, chance)
        if kind == "dense":
            optimizer = {"type": "sgd", "lr": 0.1}
            extras = {"weight_decay": 0.02, "clip_range": [-0.1, 0.1], "schedule": "cosine"}
            experiment.phase["optimizer"] = optimizer | {key: x for key, x in extras.items() if chance.random() < 0.25}
    return team, drawn


def _draw_population(team, experiment, chance):
    """A round has five participants at least, which is enough for every aggregate."""
    experiment.streams = [{"source": "s0", "members": list(range(team.size))}]
    experiment.split = chance.choice([None, {"dirichlet": 0.5}, {"shards": 2}])
    experiment.group = {
        "participants": chance.choice([8, 11]),
        "aggregate": chance.choice(["mean", "mean", "mean", "median", "trimmed_mean", "krum"]),
    }
