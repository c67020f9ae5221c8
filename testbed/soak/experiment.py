"""The soak's cluster and experiment.

Each training phase has two groups side by side. The open one has `min_members`, and the strict one waits for all.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

BATCH_SIZE = 16
LEARNING_RATE = 0.05
MIN_MEMBERS = 2
PREDICTED_ROWS = range(200, 296)


@dataclass(frozen=True)
class Group:
    name: str
    phase: str
    rounds: int
    local_epochs: int
    members: tuple[str, ...]
    sources: tuple[str, ...]
    rows: dict[str, range] | None = None  # those of each member, in an open group

    @property
    def server(self):
        return f"{self.name}_server"


# The shares are unequal, some end with a short batch, and o2 and o3 have one source.
_SHARES = {"o1": range(16), "o2": range(16, 40), "o3": range(40, 64), "o4": range(64, 104)}
OPEN_FEDAVG = Group("open_fedavg", "rounds", 12, 2, tuple(_SHARES), ("s1", "s2", "s3"), _SHARES)
STRICT_FEDAVG = Group("strict_fedavg", "rounds", 12, 2, ("f1", "f2", "f3"), ("s4",))
# With one batch on each member, a step on the mean gradient is a round of federated averaging.
_BATCHES = {"q1": range(16), "q2": range(16, 32), "q3": range(32, 48)}
OPEN_BSP = Group("open_bsp", "steps", 40, 1, tuple(_BATCHES), ("s1", "s2", "s3"), _BATCHES)
STRICT_BSP = Group("strict_bsp", "steps", 40, 1, ("p1", "p2"), ("s4",))
OPEN_GROUPS = (OPEN_FEDAVG, OPEN_BSP)
STRICT_GROUPS = (STRICT_FEDAVG, STRICT_BSP)
GROUPS = (*OPEN_GROUPS, *STRICT_GROUPS)

# A run can do without c1 and its device, since it hosts only members of open groups.
SPARE_CLIENT = "c1"
SERVERS_CLIENT = "c3"
CLIENTS = {"c1": ("o1", "o2", "q1"), "c2": ("o3", "f1", "q2", "p1"), "c3": ("o4", "f2", "f3", "q3", "p2")}
CLIENT_OF = {worker: client for client, workers in CLIENTS.items() for worker in workers}
CLIENT_OF |= {group.server: SERVERS_CLIENT for group in GROUPS}
SOURCES = ("s1", "s2", "s3", "s4")
ROUTERS = ("r1", "r2", "r3", "r4")
DEVICES = ("hub", "relay", "edge1", "edge2", "edge3")


def table():
    """Eight features and a class. The rows are sorted by class within each 104, so that the members' shares differ."""
    features = np.random.default_rng(0).normal(size=(PREDICTED_ROWS.stop, 8)).astype("f4")
    classes = features[:, :3].argmax(axis=1)
    order = np.lexsort((classes, np.arange(len(classes)) // 104))
    return np.column_stack([features, classes.astype("f4")])[order]


def write_project(folder, name, ports=None, shared_folder=None):
    """`ports` is an iterator of free ones. `shared_folder` is where local workers and the soak exchange files."""
    spec = {"name": name, **_topology(), **_training()}
    if ports:
        entities = [spec["main_server"], spec["api_server"]]
        for kind in ("routers", "sources", "clients"):
            entities += spec[kind].values()
        for entity in entities:
            entity["port"] = next(ports)
    if shared_folder:
        spec["env"] = {"SOAK_FOLDER": str(shared_folder)}
    np.save(folder / "rows.npy", table())
    shutil.copy(Path(__file__).with_name("member_code.py"), folder)
    (folder / "deploy.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))


def choose_phases(folder, names):
    """Leaves only those phases in the project's spec. That needs no `up`."""
    path = folder / "deploy.yaml"
    spec = yaml.safe_load(path.read_text())
    spec["experiment"]["phases"] = [phase for phase in _phases() if phase["name"] in names]
    path.write_text(yaml.safe_dump(spec, sort_keys=False))


def _topology():
    """The routers make a ring: r1, r2, r3, r4."""
    strict_members = {member for group in STRICT_GROUPS for member in group.members}
    clients = {
        "c1": {"device": "edge1", "router": ["r3", "r4"]},
        "c2": {"device": "edge2", "router": "r4"},
        "c3": {"device": "edge3", "router": "r3"},
    }
    for name, client in clients.items():
        client["workers"] = {worker: "adam" if worker in strict_members else "sgd" for worker in CLIENTS[name]}
    return {
        "devices": {name: {} for name in DEVICES},
        "main_server": {"device": "hub", "router": "r1"},
        "api_server": {"device": "hub"},
        "routers": {
            "r1": {"device": "hub", "links": ["r4"]},
            "r2": {"device": "relay", "links": ["r1"]},
            "r3": {"device": "edge3", "links": ["r2"]},
            "r4": {"device": "edge2", "links": ["r3"]},
        },
        "sources": {name: {"device": "hub", "router": "r1"} for name in SOURCES},
        "clients": clients,
    }


def _training():
    model = {"type": "classification", "factory": "member_code:build", "task": "member_code:Paced"}
    settings = {
        OPEN_FEDAVG.name: {"strategy": "fedavg", "local_epochs": OPEN_FEDAVG.local_epochs, "min_members": MIN_MEMBERS},
        STRICT_FEDAVG.name: {"strategy": "fedavg", "local_epochs": STRICT_FEDAVG.local_epochs, "fraction": 0.6},
        OPEN_BSP.name: {"strategy": "parameter_server", "min_members": MIN_MEMBERS},
        STRICT_BSP.name: {"strategy": "parameter_server"},
    }
    return {
        "models": {
            "sgd": model | {"optimizer": {"type": "sgd", "lr": LEARNING_RATE}},
            "adam": model | {"optimizer": {"type": "adam", "lr": 0.01}},
        },
        "groups": {
            group.name: settings[group.name]
            | {"members": list(group.members), "server": SERVERS_CLIENT, "server_name": group.server}
            for group in GROUPS
        },
        "experiment": {
            "data": {"path": "rows.npy", "shuffle": False},
            "batch_size": BATCH_SIZE,
            # An entity that is killed again and again is restarted after up to 30 s.
            "patience": 60,
            "retries": 20,
            "phases": _phases(),
        },
    }


def _phases():
    """The first has checkpoints that are asked for, and the second only the automatic ones."""
    rounds = [
        _stream("s1", _SHARES["o1"], "o1"),
        _stream("s2", range(_SHARES["o2"].start, _SHARES["o3"].stop), "o2", "o3"),
        _stream("s3", _SHARES["o4"], "o4"),
        _stream("s4", range(104, 200), STRICT_FEDAVG.name),
    ]
    steps = [_stream(source, _BATCHES[name], name) for source, name in zip(OPEN_BSP.sources, _BATCHES, strict=True)]
    steps.append(_stream("s4", range(104, 136), STRICT_BSP.name))
    return [
        {
            "name": "rounds",
            "type": "training",
            "rounds": OPEN_FEDAVG.rounds,
            "checkpoint": {"every_rounds": 2},
            "streams": rounds,
        },
        {"name": "steps", "type": "training", "epochs": OPEN_BSP.rounds, "streams": steps},
        {"name": "test", "type": "prediction", "streams": [_stream("s1", PREDICTED_ROWS, OPEN_FEDAVG.name)]},
    ]


def _stream(source, rows, *workers):
    return {"source": source, "workers": list(workers), "rows": [rows.start, rows.stop]}
