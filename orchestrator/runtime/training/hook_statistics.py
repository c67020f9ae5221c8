LOSS_STATISTICS = "loss_statistics"


def fit_to_hooks(*a, **k): ...
