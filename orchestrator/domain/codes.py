"""Everything that a spec can name, with the code that stands for it in Nerlnet's files. Each table is here alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

POLICIES = {"casting": 0, "round_robin": 1, "random": 2}
SYSTEMS = {"none": 0, "member": 1, "server": 2, "tiles": 7}
TOKEN_LENGTH = 5
RESERVED_PORT = 8484  # stock Nerlnet's own listener on every device

ACTIVATIONS = {
    "threshold": 1,
    "sign": 2,
    "logistic": 3,
    "tanh": 4,
    "linear": 5,
    "relu": 6,
    "elu": 7,
    "selu": 8,
    "softplus": 9,
    "softsign": 10,
    "hard_sigmoid": 11,
}
SCALERS = {"none": 1, "min_max": 2, "mean_std": 3, "std": 4, "log": 5}


@dataclass(frozen=True)
class LayerType:
    code: int
    functions: Mapping[str, int]
    default: str | None = None  # None: the model's type and the layer's place decide


LAYERS = {
    "scaling": LayerType(1, SCALERS),
    "conv": LayerType(2, ACTIVATIONS),
    "dense": LayerType(3, ACTIVATIONS),
    "pooling": LayerType(4, {"none": 1, "max": 2, "average": 3}, "max"),
    "probabilistic": LayerType(5, {"binary": 1, "logistic": 2, "competitive": 3, "softmax": 4}),
    "lstm": LayerType(6, ACTIVATIONS, "linear"),
    "recurrent": LayerType(7, ACTIVATIONS, "linear"),
    "unscaling": LayerType(8, SCALERS, "mean_std"),
    "flatten": LayerType(9, {"none": 1}, "none"),
    "bounding": LayerType(10, {"none": 1, "bounding": 2}, "bounding"),
    "embedding": LayerType(3, {"linear": ACTIVATIONS["linear"]}, "linear"),  # stock has none; a perceptron is nearest
}

# What a model's outputs are compared with.
CLASSES, VALUES, TOKENS, INPUTS = "classes", "values", "tokens", "inputs"


@dataclass(frozen=True)
class ModelType:
    code: int
    predicts: str | None  # None: the data decides
    scaler: str = "mean_std"
    activation: str = "relu"
    is_sequential: bool = False  # its first hidden layer is an LSTM
    reads_tokens: bool = False
    written_as: int = 0  # stock builds layers only for 0, 8 and 9


MODEL_TYPES = {
    "nn": ModelType(0, None, scaler="none"),
    "approximation": ModelType(1, VALUES),
    "classification": ModelType(2, CLASSES),
    "forecasting": ModelType(3, VALUES, is_sequential=True),
    "image_classification": ModelType(4, CLASSES, scaler="min_max"),
    "text_classification": ModelType(5, CLASSES, scaler="none", is_sequential=True, reads_tokens=True),
    "text_generation": ModelType(6, TOKENS, scaler="none", is_sequential=True, reads_tokens=True),
    "auto_association": ModelType(7, INPUTS, activation="tanh", written_as=8),
    "autoencoder": ModelType(8, INPUTS, activation="elu", written_as=8),
    "ae_classifier": ModelType(9, INPUTS, activation="elu", written_as=9),
}

SERIES_TYPES = ("forecasting", "text_generation")  # their rows are windows that slide along one series


def contradict(experiment_type: str, model_types: list[str]) -> bool:
    """Whether some of the models are of the other kind, and none is of this kind or leaves it open."""
    kinds = {MODEL_TYPES[each].predicts for each in model_types}
    own, other = ({VALUES}, {CLASSES, TOKENS}) if experiment_type == "regression" else ({CLASSES, TOKENS}, {VALUES})
    return bool(kinds & other) and not kinds & {None, *own}


LOSSES = {"sse": 1, "mse": 2, "normalized_se": 3, "minkowski": 4, "weighted_se": 5, "cross_entropy": 6}
MINKOWSKI_EXPONENT = 1.5
SQUARED_LOSSES = ("sse", "mse", "normalized_se", "weighted_se")


class _Rate(TypedDict):
    lr: float


class OptimizerArguments(_Rate, total=False):
    weight_decay: float
    momentum: float
    nesterov: bool
    beta1: float
    beta2: float
    eps: float
    iterations: int
    history: int
    method: str
    damping_factor: float


@dataclass(frozen=True)
class OptimizerType:
    code: int
    defaults: OptimizerArguments  # one for each of the spec's keys that it takes
    torch_class: str = ""  # in torch.optim
    more: tuple[str, ...] = ()  # that class's other arguments, which go under `args`
    needs_shapes: bool = False  # Otherwise it steps each number by itself, so shards can split a tensor.


_ADAM: OptimizerArguments = {"lr": 0.001, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
OPTIMIZERS = {
    "gradient_descent": OptimizerType(0, {"lr": 0.01, "weight_decay": 0.0}),
    "conjugate_gradient": OptimizerType(1, {"lr": 1.0, "iterations": 5, "method": "polak_ribiere"}),
    "sgd": OptimizerType(
        2, {"lr": 0.01, "momentum": 0.0, "nesterov": False, "weight_decay": 0.0}, "SGD", ("dampening",)
    ),
    "quasi_newton": OptimizerType(3, {"lr": 1.0, "iterations": 5, "history": 10}),
    "levenberg_marquardt": OptimizerType(4, {"lr": 1.0, "iterations": 1, "damping_factor": 10.0}),
    "adam": OptimizerType(5, {**_ADAM, "weight_decay": 0.0}, "Adam", ("amsgrad",)),
    "adamw": OptimizerType(5, {**_ADAM, "weight_decay": 0.01}, "AdamW", ("amsgrad",)),
}
# Stock Nerlnet has none of these. Each is written with the code of the nearest one that it has.
TORCH_OPTIMIZERS = {
    "adadelta": OptimizerType(5, {"lr": 1.0, "eps": 1e-6, "weight_decay": 0.0}, "Adadelta", ("rho",)),
    "adafactor": OptimizerType(
        5, {"lr": 0.01, "weight_decay": 0.0}, "Adafactor", ("beta2_decay", "eps", "d"), needs_shapes=True
    ),
    "adagrad": OptimizerType(
        5, {"lr": 0.01, "eps": 1e-10, "weight_decay": 0.0}, "Adagrad", ("lr_decay", "initial_accumulator_value")
    ),
    "adamax": OptimizerType(5, {**_ADAM, "lr": 0.002, "weight_decay": 0.0}, "Adamax"),
    "asgd": OptimizerType(2, {"lr": 0.01, "weight_decay": 0.0}, "ASGD", ("lambd", "alpha", "t0")),
    "lbfgs": OptimizerType(
        3,
        {"lr": 1.0, "iterations": 20, "history": 100},
        "LBFGS",
        ("max_eval", "tolerance_grad", "tolerance_change", "line_search_fn"),
    ),
    "muon": OptimizerType(
        2,
        {"lr": 0.001, "momentum": 0.95, "nesterov": True, "eps": 1e-7, "weight_decay": 0.1},
        "Muon",
        ("ns_coefficients", "ns_steps", "adjust_lr_fn"),
        needs_shapes=True,
    ),
    "nadam": OptimizerType(
        5, {**_ADAM, "lr": 0.002, "weight_decay": 0.0}, "NAdam", ("momentum_decay", "decoupled_weight_decay")
    ),
    "radam": OptimizerType(5, {**_ADAM, "weight_decay": 0.0}, "RAdam", ("decoupled_weight_decay",)),
    "rmsprop": OptimizerType(
        5, {"lr": 0.01, "momentum": 0.0, "eps": 1e-8, "weight_decay": 0.0}, "RMSprop", ("alpha", "centered")
    ),
    "rprop": OptimizerType(5, {"lr": 0.01}, "Rprop", ("etas", "step_sizes")),
    "sparse_adam": OptimizerType(5, _ADAM, "SparseAdam", needs_shapes=True),
}
OPTIMIZERS |= TORCH_OPTIMIZERS
CONJUGATE_METHODS = ("polak_ribiere", "fletcher_reeves")
INITIALIZERS = ("default", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "zeros")


CodeEntry = int | LayerType | ModelType | OptimizerType  # a value in one of the tables above


def code_of(entry: CodeEntry) -> int:
    return entry if isinstance(entry, int) else entry.code


def name_of(table: Mapping[str, CodeEntry], code: str) -> str | None:
    """The first name with that code: ours come after the one that stock means."""
    return next((name for name, entry in table.items() if str(code_of(entry)) == code), None)
