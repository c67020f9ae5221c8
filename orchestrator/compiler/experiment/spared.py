"""Leave each value of the column that the rows are split by a row to train on, whatever the seed holds out."""

from orchestrator.datasets.dataset import Dataset
from orchestrator.domain.experiment import Data


def spared_rows(dataset: Dataset | None, data: Data, seed: int) -> tuple[int, ...]:
    """One row of each value that has lost all its own: to `data.set_aside` if there is one, or else to the holdout."""
    if not dataset or not dataset.ids or data.overlap is not None:  # In a series, it would share values with the rest.
        return ()
    import numpy as np  # NumPy is slow to import

    from orchestrator.datasets.order import Order
    from orchestrator.datasets.pieces import id_indexes

    order, ids, stop = Order(dataset.rows, data, seed), id_indexes(dataset), data.training_stop(dataset.rows)
    taken = order.validation if data.set_aside else order.rows(stop, dataset.rows)
    lost = taken[~np.isin(ids[taken], ids[order.rows(0, stop)])]
    _, firsts = np.unique(ids[lost], return_index=True)
    return tuple(sorted(lost[firsts].tolist()))
