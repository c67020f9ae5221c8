"""Nerlnet's numeric codes for the things that a spec can name."""

PLAIN_NETWORK = 0
POLICIES = {"casting": 0, "round_robin": 1, "random": 2}
LAYERS = {"scaling": 1, "dense": 3, "probabilistic": 5}
SCALERS = {"mean_std": 3}
ACTIVATIONS = {"logistic": 3, "linear": 5, "relu": 6}
PROBABILISTIC = {"softmax": 4}
LOSSES = {"cross_entropy": 6}
OPTIMIZERS = {"sgd": 2, "adam": 5}
FEDERATED_ROLES = {"none": 0, "member": 1, "server": 2}

# Stock Nerlnet's own listener on every device.
RESERVED_PORT = 8484
