"""Looking into converted data."""

import numpy as np


def matrix_of(dataset):
    """Features, then targets."""
    features, targets = np.split(np.fromfile(dataset.matrix, "<f4"), [dataset.rows * dataset.features])
    return np.hstack([features.reshape(dataset.rows, -1), targets.reshape(dataset.rows, dataset.targets)])
